"""What a queue writes to its source once rows are sent, and how it knows those rows again."""

from dataclasses import dataclass

import msgspec
from xxhash import xxh3_64_intdigest

from streamer.core.rows import Cells, Rows, Value
from streamer.core.schema import Column, TableSchema
from streamer.core.selection import Relation

DIGEST = "streamer digest"


@dataclass(frozen=True)
class Write:
    """Deletes rows or, with `flag`, sets one of their columns."""

    table: TableSchema
    key: tuple[str, ...]  # the poller's, which may be neither unique nor indexed
    flag: tuple[str, Value] | None = None
    archive: TableSchema | None = None  # receives each deleted row, and has all of its columns

    @property
    def grants(self) -> str:
        table = self.table.qualified_name
        if self.flag:
            return f"SELECT and UPDATE ({self.flag[0]}) on {table}"
        archiving = f", and INSERT on {self.archive.qualified_name}" if self.archive else ""
        return f"SELECT and DELETE on {table}{archiving}"


@dataclass(frozen=True)
class Acknowledgement:
    """How an engine carries out a Write."""

    write: Write
    locator: tuple[Column, ...]  # these find one row quickly. They may be system columns, such as ctid
    versioned: bool = False  # key and locator never match a row again once it is changed or replaced

    @property
    def relation(self) -> Relation:
        """The table, with the system columns that a read must be able to name."""
        table = self.write.table
        hidden = (column for column in self.locator if column.name not in table.names)
        return Relation(msgspec.structs.replace(table, columns=(*table.columns, *hidden)))

    @property
    def finders(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.write.key, *(column.name for column in self.locator)]))

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that `receipts` needs."""
        return self.finders if self.versioned else self.relation.schema.names

    def receipts(self, rows: Rows) -> Rows:
        """What is kept of unmasked rows until they are acknowledged. Without a version, a hash stands in."""
        found = rows.only(self.finders)
        if self.versioned:
            return found
        hashes = list(map(xxh3_64_intdigest, rows.only(self.write.table.names).objects()))
        return found.replacing({DIGEST: Cells.of(hashes)})
