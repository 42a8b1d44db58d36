"""Finding the rows that a database refuses, when it says only that a statement failed."""


class Strides:
    """Which changes to try next, in log order. Where all rows are bad, each costs one try."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._start = self._end = 0
        self._stride = count
        self._fails_before: int | None = None
        self._good_since = 0

    def next(self) -> slice:
        size = self._stride if self._fails_before is None else (self._fails_before - self._start) // 2
        self._end = min(self._start + max(size, 1), self._count)
        return slice(self._start, self._end)

    def failed(self) -> None:
        self._fails_before = self._end

    def shorten(self, size: int) -> None:
        self._stride, self._fails_before = size, None

    def passed(self, is_refused: bool) -> None:
        """The last slice is dealt with. `is_refused` says that it was a single bad row."""
        if is_refused:
            # The next bad row is likely about as far away as this one was.
            self._stride, self._good_since = max(self._start - self._good_since, 1), self._end
        elif self._fails_before is None:
            self._stride *= 2
        self._start = self._end
        if is_refused or self._start == self._fails_before:
            self._fails_before = None
