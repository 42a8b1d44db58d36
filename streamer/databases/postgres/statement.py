"""PostgreSQL's spelling of a read. COPY takes no parameters, so values are quoted here."""

from collections.abc import Sequence

from streamer.core.errors import ConfigError
from streamer.core.rows import Value
from streamer.core.schema import Column, Kind
from streamer.databases.postgres import encode
from streamer.databases.postgres.connection import quote_name, quote_text
from streamer.databases.sql.select import Statement

_TYPES = {
    Kind.INTEGER: "int8",
    Kind.FLOAT: "float8",
    Kind.DECIMAL: "numeric",
    Kind.DATE: "date",
    Kind.TIMESTAMP: "timestamp",
    Kind.TIMESTAMPTZ: "timestamptz",
    Kind.UUID: "uuid",
}


class PostgresStatement(Statement):
    def name(self, name: str) -> str:
        return quote_name(name)

    def value(self, column: Column, value: Value) -> str:
        """With no cast, a literal takes the column's type but not its scale, which would round it."""
        if value is None:
            return "NULL"
        if column.kind is Kind.BYTES and not column.array:
            return f"decode({quote_text(value)}, 'base64')"
        text = array_literal(value) if isinstance(value, list) else str(value)
        if "\0" in text:
            raise ConfigError(f"PostgreSQL cannot hold the NUL in {text!r}.", "Remove that character.")
        return quote_text(text)

    def last_poll(self, column: Column, value: Value) -> str:
        # Without parentheses, so that `TIMESTAMP '%%EIO_LAST_POLL%%'` still parses.
        return self.value(column, value) + (f"::{_TYPES[column.kind]}" if column.kind in _TYPES else "")

    def output(self, column: Column) -> str:
        return encode.output(column, self.column(column.name))

    def is_in(self, names: Sequence[str], rows: Sequence[Sequence[Value]]) -> str:
        if len(names) == 1:
            return super().is_in(names, rows)
        # A list of rows is planned as one long OR. The empty first branch gives the literals their types.
        columns = ", ".join(map(self.column, names))
        if self.relation.query or any(self.columns[name].array for name in names):
            return super().is_in(names, rows)
        typed = ", ".join(f"(SELECT {self.column(name)} FROM {self.table()} LIMIT 0)" for name in names)
        return f"({columns}) IN (VALUES ({typed}), {', '.join(self.row(names, row) for row in rows)})"

    def spelled_like(self, column: Column, sample: Value) -> str:
        """NaN and Infinity sort above every number, and would park a cursor."""
        if column.kind is Kind.FLOAT:
            return f"{self.column(column.name)} < 'Infinity'"
        return f"{self.column(column.name)} < 1e1000" if column.native.startswith("numeric") else "true"

    def written_since(self, version: str) -> str:
        # Ages, because transaction ids wrap around.
        return f"age({self.column('xmin')}) <= age('{int(version) % 2**32}'::xid)"


def array_literal(value: Value) -> str:
    if isinstance(value, list):
        return "{" + ",".join(map(array_literal, value)) + "}"
    return "NULL" if value is None else '"' + str(value).replace("\\", "\\\\").replace('"', '\\"') + '"'
