"""Finding the rows that a database refuses, when it says only that a statement failed."""

import math
from dataclasses import dataclass


@dataclass
class Spacing:
    """How far apart a table's bad rows have lately been. It sizes attempts, and changes no result."""

    gap: float = math.inf
    good_since: int = 0

    def stride(self) -> float:
        """A longer attempt wastes more when it fails, and a shorter one costs more round trips."""
        return max(self.gap, self.good_since) / 2

    def met_bad_row(self) -> None:
        self.gap = self.good_since if self.gap == math.inf else (3 * self.gap + self.good_since) / 4
        self.good_since = 0


class Strides:
    """Which changes to try next, in log order. Where all rows are bad, each costs one try."""

    def __init__(self, count: int, spacing: Spacing) -> None:
        self._count = count
        self._spacing = spacing
        self._start = self._end = 0
        self._fails_before: int | None = None
        self._suspect: int | None = None

    def next(self) -> slice:
        size = (
            self._spacing.stride() if self._fails_before is None else (self._fails_before - self._start) / 2
        )
        if self._suspect is not None and self._suspect >= self._start:
            size = self._suspect - self._start
        self._end = int(min(self._start + max(size, 1), self._count))
        return slice(self._start, self._end)

    def failed(self, suspect: int | None) -> None:
        """`suspect` is an index in the last slice. It is tried alone, after all before it."""
        self._fails_before = self._end
        self._suspect = None if suspect is None else self._start + suspect

    def shorten(self, size: int) -> None:
        """Try only the first few of the last slice, and then the next one alone."""
        self._fails_before, self._suspect = None, self._start + size

    def passed(self, is_refused: bool) -> None:
        """The last slice is dealt with. `is_refused` says that it was a single bad row."""
        if is_refused:
            self._spacing.met_bad_row()
        else:
            self._spacing.good_since += self._end - self._start
        self._start = self._end
        if is_refused or self._start == self._fails_before:
            self._fails_before = None
