"""A read of a source, said without SQL. Each engine spells it in its own dialect."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from streamer.core.errors import ConfigError, listing
from streamer.core.findings import Finding
from streamer.core.rows import Value
from streamer.core.schema import Column, TableSchema


@dataclass(frozen=True)
class Relation:
    """A table, a view or a user's query. `schema.key` is its primary key, if it has one."""

    schema: TableSchema
    is_table: bool = True
    query: tuple[str, ...] = ()  # the SQL, cut at each %%EIO_LAST_POLL%%
    note: Finding | None = None  # what `check` should say of its source
    enforces_key: bool = True  # False where rows may share the primary key nevertheless

    @property
    def is_templated(self) -> bool:
        return len(self.query) > 1


def repeated_columns(repeated: Sequence[str], names: Sequence[str]) -> ConfigError:
    return ConfigError(
        f"The `query` returns more than one column named {listing(repeated)}. It returns: {listing(names)}.",
        "Give each its own name with AS.",
    )


class Mark(msgspec.Struct, frozen=True, array_like=True):
    """A gap in a read's order: just after the rows that start with `values`, or just `before` them."""

    values: tuple[Value, ...]
    before: bool = False

    @property
    def cursor(self) -> Value:
        return self.values[0]

    def tick_start(self) -> "Mark":
        """The gap before every row that shares this cursor value."""
        return Mark(self.values[:1], before=True)


@dataclass(frozen=True)
class Compare:
    column: str
    operator: Literal["=", "<>", "<", "<=", ">", ">="]
    value: Value


@dataclass(frozen=True)
class IsNull:
    column: str


@dataclass(frozen=True)
class In:
    columns: tuple[str, ...]
    rows: Sequence[tuple[Value, ...]]  # one to a thousand


@dataclass(frozen=True)
class UserSql:
    """A condition from the config, such as `where`."""

    text: str


@dataclass(frozen=True)
class SpelledLike:
    """The value sorts rightly among values like `sample`. A NaN or another spelling of a time does not."""

    column: str
    sample: Value


@dataclass(frozen=True)
class WrittenSince:
    """The row was written by a transaction that had not ended at this `Probe.version`."""

    version: str


@dataclass(frozen=True)
class Not:
    condition: "Condition"


@dataclass(frozen=True)
class AnyOf:
    conditions: tuple["Condition", ...]


Condition = Compare | IsNull | In | UserSql | SpelledLike | WrittenSince | Not | AnyOf


@dataclass(frozen=True)
class Select:
    relation: Relation
    columns: tuple[str, ...]
    conditions: tuple[Condition, ...] = ()  # all must hold
    order: tuple[str, ...] = ()
    after: Mark | None = None
    until: Mark | None = None
    descending: bool = False  # `after` and `until` keep their rising sense
    offset: int = 0
    limit: int | None = None
    last_poll: tuple[Column, Value] | None = None  # the type and value of %%EIO_LAST_POLL%%
