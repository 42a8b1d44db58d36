"""What each kind of file must give."""

import csv
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any, Protocol

from streamer.core.errors import UnavailableError
from streamer.core.layout import Layout
from streamer.core.schema import Column

MOST_CHARACTERS = 16 << 20  # of a line of text, and of a field
_BATCH_ROWS = 2000
_BATCH_CHARACTERS = 1 << 20
_STEP_ROWS = 50

csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))


@dataclass(frozen=True)
class Snapshot:
    """A private copy of the file, which no later save can disturb."""

    name: str
    content: IO[bytes]
    number: int
    is_growing: bool  # a writer was still at work, so the last row may be incomplete


@dataclass(frozen=True)
class Batch:
    places: Sequence[int]  # each row's number as the user sees it, for messages
    columns: Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Table:
    columns: tuple[Column, ...]
    batches: Generator[Batch, None, None]
    key: tuple[str, ...] = ()  # one that the file declares
    unnamed: tuple[str, ...] = ()  # columns that exist only if they hold a value


class Format(Protocol):
    what: str  # "A text file"
    most_bytes: int
    has_lines: bool  # any part that ends with a line is valid, so nothing in it shows that it is complete

    def tables(self, snapshot: Snapshot) -> list[str]: ...

    def table(self, snapshot: Snapshot, name: str, layout: Layout) -> Table: ...


def half_saved(name: str, sign: str, mend: str = "save it again") -> UnavailableError:
    return UnavailableError(
        f"{name} {sign}.", f"It may be half saved, and is read again later. If not, {mend}."
    )


def in_batches(rows: Iterator[list[str]]) -> Generator[list[Sequence[str]], None, None]:
    """Fewer rows at a time where they are long, so that memory stays flat."""
    batch: list[Sequence[str]] = []
    characters = 0
    while step := list(islice(rows, _STEP_ROWS)):
        batch += step
        characters += sum(map(len, map("".join, step)))
        if len(batch) >= _BATCH_ROWS or characters > _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
