"""A Select as SQL. An engine supplies its names, values and output expressions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import assert_never

from streamer.core.rows import Value
from streamer.core.schema import Column, TableSchema
from streamer.core.selection import (
    AnyOf,
    Compare,
    Condition,
    In,
    IsNull,
    Mark,
    Not,
    Relation,
    Select,
    SpelledLike,
    UserSql,
    WrittenSince,
)


class Statement(ABC):
    """Spells one statement on one relation. An engine that binds values collects them as it goes."""

    def __init__(self, relation: Relation) -> None:
        self.relation = relation
        self.columns = {column.name: column for column in relation.schema.columns}

    @abstractmethod
    def name(self, name: str) -> str:
        """A quoted identifier."""

    @abstractmethod
    def value(self, column: Column, value: Value) -> str:
        """A literal or a parameter that compares exactly with the column."""

    def last_poll(self, column: Column, value: Value) -> str:
        return self.value(column, value)

    def output(self, column: Column) -> str:
        return self.column(column.name)

    def spelled_like(self, column: Column, sample: Value) -> str:
        return "1 = 1"

    def written_since(self, version: str) -> str:
        return "1 = 1"

    def column(self, name: str) -> str:
        """Qualified, so that ORDER BY never means an output expression of the same name."""
        return f"{self.name(self.relation.schema.table)}.{self.name(name)}"

    def table(self, other: TableSchema | None = None) -> str:
        schema = other or self.relation.schema
        return ".".join(self.name(part) for part in (schema.namespace, schema.table) if part)

    def select(self, select: Select) -> str:
        outputs = ", ".join(self.output(self.columns[name]) for name in select.columns)
        return f"SELECT {outputs} {self.scope(select)} {self.ending(select)}"

    def scope(self, select: Select) -> str:
        """FROM and WHERE."""
        origin, where = self.origin(select), self.where(select)
        return f"FROM {origin} WHERE {where}" if where else f"FROM {origin}"

    def where(self, select: Select) -> str:
        conditions = list(map(self.condition, select.conditions))
        if select.after:
            conditions.append(self._beyond(select.order, ">=" if select.after.before else ">", select.after))
        if select.until:
            conditions.append(self._beyond(select.order, "<" if select.until.before else "<=", select.until))
        return " AND ".join(conditions)

    def sorting(self, select: Select) -> str:
        return ", ".join(self.column(name) + " DESC" * select.descending for name in select.order)

    def ending(self, select: Select) -> str:
        clauses = [f"ORDER BY {self.sorting(select)}"] if select.order else []
        if select.limit is not None:
            clauses.append(f"LIMIT {select.limit} OFFSET {select.offset}")
        return " ".join(clauses)

    def origin(self, select: Select) -> str:
        if not self.relation.query:
            return self.table()
        first, *rest = self.relation.query
        for piece in rest:
            assert select.last_poll
            first += f" {self.last_poll(*select.last_poll)} {piece}"
        return self.derived(first)

    def derived(self, query: str) -> str:
        return f"(\n{query}\n) AS {self.name(self.relation.schema.table)}"

    def _beyond(self, order: Sequence[str], operator: str, mark: Mark) -> str:
        return self.compare_rows(order[: len(mark.values)], operator, mark.values)

    def compare_rows(self, names: Sequence[str], operator: str, values: Sequence[Value]) -> str:
        return f"({', '.join(map(self.column, names))}) {operator} {self.row(names, values)}"

    def compare_by_column(self, names: Sequence[str], operator: str, values: Sequence[Value]) -> str:
        """`compare_rows` for an engine that has no comparison of rows, or uses no index for one."""
        column, value = self.column(names[0]), self.value(self.columns[names[0]], values[0])
        if len(names) == 1:
            return f"{column} {operator} {value}"
        rest = self.compare_by_column(names[1:], operator, values[1:])
        beyond = f"{column} {operator[0]} {value} OR ({column} = {value} AND {rest})"
        return f"({column} {operator[0]}= {value} AND ({beyond}))"

    def row(self, names: Sequence[str], values: Sequence[Value]) -> str:
        return f"({', '.join(map(self.value, map(self.columns.__getitem__, names), values))})"

    def is_in(self, names: Sequence[str], rows: Sequence[Sequence[Value]]) -> str:
        listed = ", ".join(self.row(names, values) for values in rows)
        return f"({', '.join(map(self.column, names))}) IN ({listed})"

    def condition(self, condition: Condition) -> str:
        match condition:
            case Compare(column, operator, value):
                return self.compare_rows([column], operator, [value])
            case IsNull(column):
                return f"{self.column(column)} IS NULL"
            case In(columns, rows):
                return self.is_in(columns, rows)
            case UserSql(text):
                return f"(\n{text}\n)"  # on its own lines, in case it ends in a comment
            case SpelledLike(column, sample):
                return self.spelled_like(self.columns[column], sample)
            case WrittenSince(version):
                return self.written_since(version)
            case Not(inner):
                return f"NOT ({self.condition(inner)})"
            case AnyOf(conditions):
                return f"({' OR '.join(map(self.condition, conditions))})"
            case _:
                assert_never(condition)
