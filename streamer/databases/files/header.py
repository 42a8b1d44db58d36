"""Which row of a text file or a sheet names the columns, and the names that it gives."""

from collections.abc import Sequence
from typing import Any

from streamer.core.errors import TableError
from streamer.core.layout import ROW_NUMBER
from streamer.databases.files.values import is_value

_SAMPLE_ROWS = 30
_RESERVED = (ROW_NUMBER, "_rowid_")

Row = Sequence[Any]


def filled(row: Row) -> list[Any]:
    return [cell for cell in row if not isinstance(cell, str) or cell.strip()]


def find_header(rows: Sequence[Row], where: str) -> int:
    """The header's row number, counted from 1. Above it may stand a title or a few notes."""
    sample = [(number, cells) for number, cells in enumerate(map(filled, rows), 1) if cells][:_SAMPLE_ROWS]
    if not sample:
        raise TableError(f"{where} is empty.", "Give it a row of column names.")
    widest = max(len(cells) for _, cells in sample)
    place = next(
        place
        for place, (_, cells) in enumerate(sample)
        if len(cells) == widest or len(cells) > max(2, widest / 2)
    )
    (top, top_cells), (number, cells) = sample[0], sample[place]
    is_set_apart = number - top > place
    if place == 0:
        if not is_value(cells[0]):
            return number
    elif not _has_values(cells):
        if is_set_apart or any(_has_values(below) for _, below in sample[place + 1 :]):
            return number
    elif not is_set_apart and not _has_values(top_cells) and 2 * len(top_cells) >= widest:
        return top  # a header that leaves some columns unnamed
    raise TableError(
        f"Which row of {where} names the columns is not clear. Row {top} starts {top_cells[0]!r:.40}.",
        "Set `header` to that row's number, or to 0 if there is none.",
    )


def _has_values(cells: Row) -> bool:
    return any(map(is_value, cells))


def column_names(header: Row) -> list[str]:
    """A blank name becomes `column_3`, and a repeated one `name_2`. Letter case tells no two apart."""
    written = [" ".join(str(cell).split()) for cell in header]
    spoken_for = {name.casefold() for name in written}
    taken = set(_RESERVED)
    names = []
    for place, text in enumerate(written, 1):
        name = stem = text or f"column_{place}"
        count = 1
        while name.casefold() in taken or (name != text and name.casefold() in spoken_for):
            count += 1
            name = f"{stem}_{count}"
        taken.add(name.casefold())
        names.append(name)
    return names
