"""Hiding a column's values before they leave the poller."""

import hashlib
from typing import Literal

import msgspec

from streamer.core.rows import Cells
from streamer.core.schema import Column, Kind

Mask = Literal["hash", "redact", "null"]

_NULL = b"null"
_REDACTED = b'"***"'


def masked_column(column: Column, mask: Mask) -> Column:
    if mask == "null":
        return msgspec.structs.replace(column, nullable=True)
    return Column(column.name, Kind.TEXT, "text", column.nullable)


def masked_cells(cells: Cells, mask: Mask) -> Cells:
    """A null stays null. A hash is the SHA-256 of a string's UTF-8, or of any other value's JSON."""
    if mask == "null":
        return Cells([_NULL] * len(cells.items))
    if mask == "redact":
        return Cells([cell if cell == _NULL else _REDACTED for cell in cells.json()])
    return Cells([cell if cell == _NULL else _hashed(cell) for cell in cells.json()])


def _hashed(cell: bytes) -> bytes:
    text = msgspec.json.decode(cell, type=str).encode() if cell.startswith(b'"') else cell
    return b'"%b"' % hashlib.sha256(text).hexdigest().encode()
