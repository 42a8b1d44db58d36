"""A program that prints the sheet names of the workbook on its input, or one sheet's rows, as lines of JSON.

calamine holds a sheet's whole rectangle in memory, and aborts when it cannot. One stray cell far from
the table makes that gigabytes, so it gets a process of its own with a limit.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any

import msgspec
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum

_PART_CELLS = 20_000
_LEAST_PART_ROWS = 100


def _number(cell: float) -> int | float:
    """Excel keeps whole numbers as floats too."""
    return int(cell) if cell.is_integer() and abs(cell) <= 2**53 else cell


def _duration(cell: timedelta) -> str:
    minutes, rest = divmod(abs(cell), timedelta(minutes=1))
    seconds = f"{rest.total_seconds():06.3f}".removesuffix(".000")
    return f"{'-' if cell.days < 0 else ''}{minutes // 60:02}:{minutes % 60:02}:{seconds}"


_FORMS: dict[type, Callable[[Any], object]] = {
    str: str,
    int: int,
    float: _number,
    bool: lambda cell: "TRUE" if cell else "FALSE",
    date: date.isoformat,
    datetime: datetime.isoformat,
    time: time.isoformat,
    timedelta: _duration,
    CellError: lambda cell: cell.value,
}


def _parts(workbook: CalamineWorkbook, name: str) -> Iterator[list[list[object]]]:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    if sheet.start is None:
        return
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    size = max(_LEAST_PART_ROWS, _PART_CELLS // sheet.width)
    while part := [[_FORMS[type(cell)](cell) for cell in row] for row in islice(rows, size)]:
        yield part


def main(most_memory: str, sheet: str | None = None) -> None:
    with suppress(ImportError, ValueError):  # not every system has such limits
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (int(most_memory), int(most_memory)))
    workbook = CalamineWorkbook.from_filelike(sys.stdin.buffer)
    names = (one.name for one in workbook.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet)
    answers: Iterator[object] = names if sheet is None else _parts(workbook, sheet)
    for answer in answers:
        sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
