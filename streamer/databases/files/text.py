"""Text with one row a line, and a character between the fields."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from operator import length_hint
from pathlib import PurePath

from streamer.core.errors import TableError
from streamer.core.layout import Layout
from streamer.core.schema import Kind
from streamer.databases.files.format import MOST_CHARACTERS, Snapshot, Table, half_saved, in_batches
from streamer.databases.files.grid import grid_table
from streamer.databases.files.header import filled

_DELIMITERS = ",\t;|"
_SAMPLE_LINES = 50
_SET_ENCODING = (
    "set `encoding`, such as cp1252 for Excel's CSV in western Europe or utf-16 for its Unicode text"
)


class TextFile:
    what = "A text file"
    most_bytes = 4 << 30
    has_lines = True

    def tables(self, snapshot: Snapshot) -> list[str]:
        return [PurePath(snapshot.name).stem]

    def table(self, snapshot: Snapshot, name: str, layout: Layout) -> Table:
        return grid_table(in_batches(_Text(snapshot, layout).rows()), snapshot.name, layout, Kind.TEXT)


class _Text:
    def __init__(self, snapshot: Snapshot, layout: Layout) -> None:
        self._snapshot = snapshot
        self._layout = layout
        self._ends_in_mid_line = False

    def rows(self) -> Iterator[list[str]]:
        lines = self._lines()
        sample = list(islice(lines, _SAMPLE_LINES)) or [""]
        sample[0] = sample[0].removeprefix("\ufeff")
        delimiter = self._layout.delimiter
        if len(declared := sample[0].rstrip("\r\n")) == 5 and declared.startswith("sep="):  # Excel's own hint
            delimiter, sample[0] = delimiter or declared[4], ""
        unread = iter(sample)
        reader = _reader(chain(unread, lines), delimiter or self._likeliest_delimiter(sample))
        count = width = 0
        try:
            for count, row in enumerate(reader, 1):
                if self._ends_in_mid_line and len(row) < width and filled(row) and not length_hint(unread):
                    raise half_saved(
                        self._snapshot.name, f"ends in the middle of row {count}", "end that line"
                    )
                width = len(row) or width
                yield row
        except csv.Error as error:
            self._refuse_unless_growing(str(error), count + 1)

    def _lines(self) -> Iterator[str]:
        name, encoding = self._snapshot.name, self._layout.encoding or "utf-8"
        with open(self._snapshot.content.fileno(), encoding=encoding, newline="", closefd=False) as file:
            file.seek(0)
            try:
                while line := file.readline(MOST_CHARACTERS):
                    if ("\0" in line or line[-1] not in "\r\n") and not self._is_usable(line):
                        return
                    yield line
            except UnicodeError as error:
                is_cut = str(error).endswith(
                    ("unexpected end of data", "truncated data", "incomplete multibyte sequence")
                )
                if not is_cut:
                    raise TableError(
                        f"{name} is not text in {encoding}.", f"Save it as UTF-8, or {_SET_ENCODING}."
                    ) from None
                if not self._snapshot.is_growing:
                    raise half_saved(name, "ends in the middle of a character", _SET_ENCODING) from None

    def _is_usable(self, line: str) -> bool:
        name = self._snapshot.name
        if "\0" in line:  # some copiers fill a file with zeros first
            raise half_saved(
                name, "holds NUL characters", "remove them, or set `encoding: utf-16-le` if it is that"
            )
        if len(line) == MOST_CHARACTERS:
            raise TableError(
                f"{name} has a line that is too long.", f"A line may have {MOST_CHARACTERS:,} characters."
            )
        self._ends_in_mid_line = not self._snapshot.is_growing
        return self._ends_in_mid_line

    def _refuse_unless_growing(self, fault: str, row: int) -> None:
        name = self._snapshot.name
        if fault != "unexpected end of data":
            raise TableError(
                f"Row {row} of {name} cannot be split into fields: {fault}.",
                "Double each quote inside a quoted value, or set `delimiter`.",
            ) from None
        if not self._snapshot.is_growing:
            raise half_saved(
                name, f"ends inside a quote that opens in row {row}", "close the quote"
            ) from None

    def _likeliest_delimiter(self, sample: list[str]) -> str:
        """The one that gives the most rows the same number of fields. On a tie, the most fields."""

        def merit(delimiter: str) -> tuple[int, int]:
            widths: Counter[int] = Counter()
            with suppress(csv.Error):
                widths.update(len(row) for row in _reader(sample, delimiter) if len(row) > 1)
            return max(((count, width) for width, count in widths.items()), default=(0, 0))

        is_tabbed = self._snapshot.name.lower().endswith((".tsv", ".tab"))
        return max("\t" + _DELIMITERS if is_tabbed else _DELIMITERS, key=merit)


def _reader(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
