"""A statement's rows, set aside so that the statement can end before the first of them is acknowledged."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile

import msgspec

from streamer.core.errors import UnavailableError
from streamer.core.rows import Cells, Rows

_IN_MEMORY = 8 << 20

# A cell's JSON holds no line break, so a column is stored as its pattern and its lines.
_Stored = list[tuple[dict[str, tuple[bytes, bytes]], int, int]]


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(
            f"The temporary file of a queue's backlog failed: {error}.",
            "Free some space in the temporary folder, or point TMPDIR at another.",
        ) from None


class Spool:
    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._lengths: list[int] = []

    def add(self, *parts: Rows) -> None:
        stored: _Stored = [
            (
                {name: (one.pattern, b"\n".join(one.items)) for name, one in rows.columns.items()},
                rows.count,
                rows.size,
            )
            for rows in parts
        ]
        with _reported():
            self._lengths.append(self._file.write(msgspec.msgpack.encode(stored)))

    def __iter__(self) -> Iterator[list[Rows]]:
        with _reported():
            self._file.seek(0)
        for length in self._lengths:
            with _reported():
                stored = msgspec.msgpack.decode(self._file.read(length), type=_Stored)
            yield [
                Rows(
                    {name: Cells(lines.split(b"\n"), pattern) for name, (pattern, lines) in cells.items()},
                    *sizes,
                )
                for cells, *sizes in stored
            ]

    def close(self) -> None:
        with _reported():
            self._file.close()
