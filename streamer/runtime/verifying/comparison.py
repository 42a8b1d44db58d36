"""A source and a target side by side: as hashes for whole pages, and value by value for chosen keys."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Collection, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

import msgspec

from streamer.core.rows import Cells, Rows, Value, fill
from streamer.core.schema import Column
from streamer.core.selection import Compare, Condition, In, IsNull
from streamer.runtime.verifying.history import Verdict
from streamer.runtime.verifying.spelling import Respell, common_spelling

Row = tuple[Value, ...]
_SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Side:
    """Both sides list the same columns in the same order, the key first, each under its own names."""

    columns: Sequence[Column]
    read: Callable[[tuple[Condition, ...]], AsyncGenerator[Rows, None]]

    def cells(self, page: Rows) -> list[Cells]:
        return [page.columns[column.name] for column in self.columns]

    def rows(self, page: Rows) -> Iterator[Row]:
        return zip(*(cells.values() for cells in self.cells(page)), strict=True)


@dataclass(frozen=True)
class Suspect:
    identity: bytes
    source_key: Row = field(compare=False)
    target_key: Row = field(compare=False)


@dataclass(frozen=True)
class Sighting:
    """What each side held under one key."""

    suspect: Suspect
    source: list[Row]
    target: list[Row]

    def fingerprints(self) -> tuple[int, int]:
        return hash(msgspec.json.encode(self.source)), hash(msgspec.json.encode(self.target))


class Comparison:
    def __init__(self, source: Side, target: Side, key_width: int) -> None:
        self.source = source
        self.target = target
        self.key_width = key_width
        pairs = list(zip(source.columns, target.columns, strict=True))
        self._spellings = [common_spelling(*pair) for pair in pairs]
        self._respelled = {place for place, pair in enumerate(pairs) if pair[0].native != pair[1].native}

    async def learn_spellings(self) -> None:
        """Spare the scan from respelling the columns that both sides write alike in a sample.

        A wrong guess costs only time, since a row whose hashes differ is then compared by value.
        """
        if not self._respelled:
            return
        async with aclosing(self.source.read(())) as pages:
            page = await anext(pages, None)
        if page is None:
            return
        sample = page.take(range(0, len(page), len(page) // _SAMPLE_ROWS + 1))
        keys = [row[: self.key_width] for row in self.source.rows(sample)]
        seen = await self.look([Suspect(self.identity(key), key, key) for key in keys])
        pairs = [(one.source[0], one.target[0]) for one in seen if one.source and one.target]
        for place in list(self._respelled):
            respell = self._spellings[place]
            values = [(ours[place], theirs[place]) for ours, theirs in pairs if ours[place] is not None]
            alike = [
                repr(ours) == repr(theirs) for ours, theirs in values if respell(ours) == respell(theirs)
            ]
            if alike and all(alike):
                self._respelled.remove(place)

    def digest(self, side: Side, page: Rows) -> tuple[list[int], Sequence[bytes]]:
        """Each row's hash, which holds within this process, and its key as JSON values between commas."""
        cells = side.cells(page)
        keys = _joined(cells[: self.key_width])
        for place in self._respelled:
            cells[place] = _respelled(cells[place], self._spellings[place])
        return list(map(hash, _joined(cells))), keys

    def identity(self, key: Sequence[Value]) -> bytes:
        """The same for a key however a side spells it."""
        return msgspec.json.encode(
            [respell(value) for respell, value in zip(self._spellings, key, strict=False)]
        )

    async def look(self, suspects: Collection[Suspect]) -> list[Sighting]:
        source, target = await asyncio.gather(
            self.rows_at(self.source, [suspect.source_key for suspect in suspects]),
            self.rows_at(self.target, [suspect.target_key for suspect in suspects]),
        )
        return [Sighting(suspect, source[suspect.identity], target[suspect.identity]) for suspect in suspects]

    async def rows_at(self, side: Side, keys: Collection[Row]) -> defaultdict[bytes, list[Row]]:
        found: defaultdict[bytes, list[Row]] = defaultdict(list)
        for conditions in _selecting(tuple(column.name for column in side.columns[: self.key_width]), keys):
            async with aclosing(side.read(conditions)) as pages:
                async for page in pages:
                    for row in side.rows(page):
                        found[self.identity(row[: self.key_width])].append(row)
        return found

    def judge(self, seen: Sighting) -> tuple[Verdict, tuple[str, ...]] | None:
        """How the sides differ, and in which columns."""
        if not (seen.source and seen.target):
            return ("missing", ()) if seen.source else ("extra", ()) if seen.target else None
        pairs = zip(self.source.columns, self._spellings, seen.source[0], seen.target[0], strict=True)
        names = [column.name for column, respell, ours, theirs in pairs if respell(ours) != respell(theirs)]
        return ("changed", tuple(names)) if names or len(seen.source) != len(seen.target) else None


def _respelled(cells: Cells, respell: Respell) -> Cells:
    """Each distinct value is worked out once, which makes a column of booleans nearly free."""
    distinct = Cells(list(set(cells.items)), cells.pattern)
    spelled = dict(zip(distinct.items, Cells.of(list(map(respell, distinct.values()))).items, strict=True))
    return Cells(list(map(spelled.__getitem__, cells.items)))


def _joined(columns: Sequence[Cells]) -> Sequence[bytes]:
    if len(columns) == 1:
        return columns[0].json()
    return fill(b",".join(cells.pattern for cells in columns), *(cells.items for cells in columns))


def _selecting(names: tuple[str, ...], keys: Collection[Row]) -> Iterator[tuple[Condition, ...]]:
    """IN never matches a null, which the configured key of a view can hold."""
    if whole := [key for key in keys if None not in key]:
        yield (In(names, whole),)
    for key in keys:
        if None in key:
            parts = zip(names, key, strict=True)
            yield tuple(IsNull(name) if value is None else Compare(name, "=", value) for name, value in parts)
