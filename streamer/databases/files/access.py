"""Access databases, through the programs of mdbtools."""

import csv
import os
import re
import shutil
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from typing import Any
from uuid import UUID

from streamer.core.errors import ConfigError, StreamerError, TableError
from streamer.core.layout import Layout
from streamer.core.names import match_name
from streamer.core.schema import Column, Kind
from streamer.databases.files.format import Batch, Snapshot, Table, half_saved, in_batches
from streamer.databases.files.programs import SNAPSHOT, output_lines

_PAGE_BYTES = 2048  # Access 97's; later versions have twice that
_TYPES: dict[str, tuple[Kind, int | None]] = {
    "Boolean": (Kind.BOOLEAN, None),
    "Byte": (Kind.INTEGER, 16),
    "Integer": (Kind.INTEGER, 16),
    "Long Integer": (Kind.INTEGER, 32),
    "Single": (Kind.FLOAT, 64),  # its eight printed digits are a double's to keep
    "Double": (Kind.FLOAT, 64),
    "Currency": (Kind.DECIMAL, None),
    "Numeric": (Kind.DECIMAL, None),
    "DateTime": (Kind.TIMESTAMP, None),
    "Text": (Kind.TEXT, None),
    "Memo/Hyperlink": (Kind.TEXT, None),
    "Binary": (Kind.BYTES, None),
    "OLE": (Kind.BYTES, None),
    "Replication ID": (Kind.UUID, None),
}
_READERS: dict[Kind, Callable[[str], Any]] = {
    Kind.BOOLEAN: int,
    Kind.INTEGER: int,
    Kind.FLOAT: float,
    Kind.BYTES: bytes.fromhex,
    Kind.UUID: lambda text: str(UUID(bytes.fromhex(text).decode())),  # its text, taken for binary
}
_COLUMN = re.compile(r"^\t\[(.+)\]\t\t\t(.+?)(?: \([\d, ]+\))?(?: NOT NULL)?(?:, )?$", re.MULTILINE)
_PRIMARY_KEY = re.compile(r"^ALTER TABLE `.+` ADD PRIMARY KEY \((.+)\);$", re.MULTILINE)
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S"
_LOST_DATE = "1900-01-00T00:00:00"
_LONGEST_TEXT = 199_990  # bytes, a few characters short of the buffer of mdb-export
_UNKNOWN_TYPE = "Warning: mdb_col_to_string called on unsupported data type"


class AccessDatabase:
    what = "An Access database"
    most_bytes = 2 << 30
    has_lines = False

    def __init__(self) -> None:
        if shutil.which("mdb-export") is None:
            raise ConfigError(
                "Access databases need the programs of mdbtools.", "Run `apt install mdbtools`."
            )

    def tables(self, snapshot: Snapshot) -> list[str]:
        if os.fstat(snapshot.content.fileno()).st_size % _PAGE_BYTES:
            raise _damaged(snapshot.name, 0, "it ends in the middle of a page")
        return [name for line in _run(snapshot, "mdb-tables", "-1", SNAPSHOT) if (name := line.rstrip("\n"))]

    def table(self, snapshot: Snapshot, name: str, layout: Layout) -> Table:
        if name.startswith("-"):
            raise TableError(f"mdbtools would take the name of table {name!r} for an option.", "Rename it.")
        schema = ("mdb-schema", "--no-relations", "--no-comments", f"--table={name}", SNAPSHOT)
        columns = tuple(
            _column(*found) for found in _COLUMN.findall("".join(_run(snapshot, *schema, "access")))
        )
        if not columns:
            raise _damaged(snapshot.name, 0, f"table {name!r} has no columns")
        # Of the dialects that print the key, this one keeps the letter case. No name holds a backtick.
        keyed = _PRIMARY_KEY.search("".join(_run(snapshot, *schema, "mysql")))
        key = tuple(re.findall(r"`(.+?)`", keyed[1])) if keyed else ()
        return Table(columns, _batches(snapshot, name, columns, layout), key)


def _column(name: str, native: str) -> Column:
    kind, size = _TYPES.get(native, (Kind.OTHER, None))
    return Column(name, kind, native, size=size)


def _batches(
    snapshot: Snapshot, name: str, columns: Sequence[Column], layout: Layout
) -> Generator[Batch, None, None]:
    names = [column.name for column in columns]
    excluded = {match_name(one, names) for one in layout.exclude}
    [stated] = _run(snapshot, "mdb-count", SNAPSHOT, name)
    options = (
        "--no-header",
        "--bin=hex",
        f"--datetime-format={_TIME_FORMAT}",
        f"--date-format={_TIME_FORMAT}",
    )
    count = 0
    with closing(_run(snapshot, "mdb-export", *options, SNAPSHOT, name)) as lines:
        try:
            for rows in in_batches(row or [""] for row in csv.reader(lines, strict=True)):
                values = [
                    [None] * len(rows) if column.name in excluded else _values(name, column, cells)
                    for column, cells in zip(columns, zip(*rows, strict=True), strict=True)
                ]
                yield Batch(range(count + 1, count + len(rows) + 1), values)
                count += len(rows)
        except (csv.Error, ValueError) as error:
            raise _damaged(snapshot.name, 0, str(error)) from None
    # mdbtools passes over pages that it cannot use, and their rows would look deleted.
    if count < int(stated):
        raise _damaged(snapshot.name, 0, f"table {name!r} should have {int(stated)} rows, but has {count}")


def _values(table: str, column: Column, cells: Sequence[str]) -> list[Any]:
    if lost := _lost(column, cells):
        raise TableError(
            f"Column {column.name!r} of {table} holds {lost}, which mdbtools cannot read.",
            "List it under `exclude`.",
        )
    read = _READERS.get(column.kind, str)
    return [read(cell) if cell else None for cell in cells]


def _lost(column: Column, cells: Sequence[str]) -> str | None:
    """What mdbtools leaves out or cuts short, and says nothing of."""
    if column.kind is Kind.OTHER:
        return "a newer type, such as Large Number or Attachment"
    if column.kind is Kind.TIMESTAMP and _LOST_DATE in cells:
        return "a date before 1899-12-30 or after 4637"
    if column.native.startswith("Memo") and any(len(cell.encode()) > _LONGEST_TEXT for cell in cells):
        return f"a text of more than {_LONGEST_TEXT:,} bytes"
    return None


def _run(snapshot: Snapshot, *command: str) -> Generator[str, None, None]:
    with closing(output_lines(command, snapshot, partial(_damaged, snapshot.name), _UNKNOWN_TYPE)) as lines:
        try:
            yield from map(bytes.decode, lines)
        except UnicodeDecodeError:
            raise _damaged(snapshot.name, 0, "its text is garbled") from None


def _damaged(name: str, status: int, complaint: str) -> StreamerError:
    reason = complaint.partition("\n")[0].rstrip(".") or f"exit status {status}"
    mend = "run Compact and Repair on it, and remove any encryption"
    return half_saved(name, f"is not a whole Access database ({reason})", mend)
