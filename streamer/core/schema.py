"""Column types and keys, which travel beside a stream so that a target can create the table."""

from enum import StrEnum

import msgspec
import xxhash

from streamer.core.errors import ConfigError, listing
from streamer.core.names import match_name
from streamer.core.stored import Stored

SCHEMA_ID_HEADER = "streamer.schema_id"


class Kind(StrEnum):
    """What a value is in any engine. It fixes the value's JSON form."""

    BOOLEAN = "boolean"
    INTEGER = "integer"
    FLOAT = "float"  # a number, or "NaN", "Infinity", "-Infinity"
    DECIMAL = "decimal"  # a string of digits
    TEXT = "text"
    BYTES = "bytes"  # base64
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"  # ISO 8601 with no suffix
    TIMESTAMPTZ = "timestamptz"  # ISO 8601 in UTC, with Z
    UUID = "uuid"
    JSON = "json"  # a string that holds JSON text
    OTHER = "other"  # the engine's own text form
    ANY = "any"  # a column with no type, as SQLite allows: each value is of its own JSON kind


TIME_KINDS = frozenset({Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMPTZ})


class Column(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    kind: Kind  # of the elements, for an array
    native: str  # as the source engine spells it, such as "numeric(12,2)"
    nullable: bool = True
    array: bool = False
    size: int | None = None  # characters of text, digits of a decimal, bits of an integer or a float
    scale: int | None = None


class TableSchema(Stored, frozen=True):
    engine: str  # "postgresql", "sqlite", "mysql", …: whose spelling `Column.native` is
    database: str
    namespace: str | None
    table: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def qualified_name(self) -> str:
        return f"{self.namespace}.{self.table}" if self.namespace else self.table

    def digest(self) -> str:
        """Events name their schema as `DEPLOYMENT:DIGEST`; the digest is its key on the schemas shelf."""
        return xxhash.xxh3_64_hexdigest(self.to_bytes())

    def column(self, wanted: str, setting: str = "column") -> Column:
        """The column that a user means by `wanted` in the config key `setting`."""
        name = match_name(wanted, self.names)
        if name is None:
            raise ConfigError(
                f"`{setting}` names {wanted!r}, which is not a column of {self.qualified_name}.",
                f"Its columns are: {listing(self.names)}.",
            )
        return self.columns[self.names.index(name)]
