"""For a counter that goes back: without AUTOINCREMENT, SQLite gives a deleted top row's id to the next row.

A value can be used again only once every row above it is gone. So the highest row that is still as we sent
it, the anchor, vouches for all below. Those above it may be new rows or updated ones, and are sent again.
"""

from array import array
from dataclasses import replace

from xxhash import xxh3_64_intdigest

from streamer.core.rows import Rows
from streamer.core.selection import Mark, Select
from streamer.detection.view import View

_KEPT = 256


def _hashes(rows: Rows) -> list[int]:
    return list(map(xxh3_64_intdigest, rows.objects()))


def with_rows(anchors: bytes, rows: Rows) -> bytes:
    """`anchors`, after these higher rows were sent."""
    top = rows.take(range(max(0, len(rows) - _KEPT), len(rows)))
    return (anchors + array("Q", _hashes(top)).tobytes())[-_KEPT * 8 :]


async def rewind_point(view: View, select: Select, anchors: bytes) -> tuple[Mark | None, bytes] | None:
    """None while the top row stands. Else the mark to go back to, and the anchors that hold there."""
    known = array("Q", anchors)
    downward = replace(select, descending=True)
    if [_hashes(rows) async for rows in view.read(replace(downward, limit=1))] == [[known[-1]]]:
        return None
    pages = [rows async for rows in view.read(replace(downward, limit=2 * _KEPT))]
    found = [(rows, index, value) for rows in pages for index, value in enumerate(_hashes(rows))]
    for place, (rows, index, value) in enumerate(found):
        if value in known:
            below = array("Q", reversed([value for _, _, value in found[place : place + _KEPT]]))
            return Mark(rows.values(index, select.order)), below.tobytes()
    return None, b""
