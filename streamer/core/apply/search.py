"""Finding the rows that a database refuses, when it says only that a statement failed."""


class Strides:
    """Which changes to try next, in log order. Where all rows are bad, each costs one try."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._start = self._end = 0
        self._stride = count
        self._fails_before: int | None = None
        self._suspect: int | None = None
        self._good_since = 0

    def next(self) -> slice:
        size = self._stride if self._fails_before is None else (self._fails_before - self._start) // 2
        if self._suspect is not None and self._suspect >= self._start:
            size = self._suspect - self._start
        self._end = min(self._start + max(size, 1), self._count)
        return slice(self._start, self._end)

    def failed(self, suspect: int | None) -> None:
        """`suspect` is an index in the last slice. It is tried alone, after all before it."""
        self._fails_before = self._end
        self._suspect = None if suspect is None else self._start + suspect

    def shorten(self, size: int) -> None:
        self._stride, self._fails_before, self._suspect = size, None, None

    def passed(self, is_refused: bool) -> None:
        """The last slice is dealt with. `is_refused` says that it was a single bad row."""
        if is_refused:
            # The next bad row is likely about as far away as this one was.
            self._stride, self._good_since = self._end - self._good_since, self._end
        elif self._fails_before is None:
            self._stride *= 2
        self._start = self._end
        if is_refused or self._start == self._fails_before:
            self._fails_before = None
