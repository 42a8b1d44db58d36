"""A target's table, and the writes that it takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from functools import cached_property
from typing import Any

from streamer.core.names import TableName
from streamer.core.schema import Column, TableSchema

Values = tuple[Any, ...]  # None, bool, int, float, Decimal, str or bytes, and nested lists of those


class Strictness(IntEnum):
    """How much of a page's history a table can tell apart. Each level includes the one before."""

    PLAIN = 0  # only its types and NOT NULL refuse a row, so a key's changes may be folded into one
    CHECKED = 1  # a check or a computed value may refuse any version of a row
    LINKED = 2  # a foreign key or a second unique key sees the order across keys
    WATCHED = 3  # a trigger sees every write, or keys that are spelled differently may be equal
    FINAL = 4  # a write cannot be undone, as it starts a program or posts to a URL


@dataclass(frozen=True)
class TargetTable:
    name: TableName
    schema: TableSchema  # its key is the one that events are matched on
    unique_keys: tuple[tuple[str, ...], ...]  # the primary key first
    strictness: Strictness
    required: frozenset[str]  # an insert must give these: NOT NULL, with no default
    computed: frozenset[str] = frozenset()  # generated columns, which take no value
    is_typed: bool = True  # False where a column holds values of any type and length, as in SQLite
    longest_name: int = 63  # of a column, in bytes
    dialect: Any = field(default=None, compare=False)  # whatever else the adapter needs to write it

    @property
    def key(self) -> tuple[str, ...]:
        return self.schema.key

    @cached_property
    def columns(self) -> Mapping[str, Column]:
        return {column.name: column for column in self.schema.columns}


class Verb(StrEnum):
    INSERT = "insert"  # misses where the key exists
    UPSERT = "upsert"  # never misses
    UPDATE = "update"  # misses where the key is absent
    MOVE = "move"  # an update that changes the key; each row ends with the old key's values
    DELETE = "delete"  # misses where the key is absent
    CLEAR = "clear"  # removes every row
    VET = "vet"  # writes nothing, but refuses a value that its column's type would refuse


@dataclass(frozen=True, slots=True)
class Write:
    verb: Verb
    names: tuple[str, ...]  # the table's key comes first
    rows: Sequence[Values]
    one_by_one: bool = False  # each row must see those before it; otherwise no key occurs twice
