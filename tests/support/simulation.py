"""A tiny database and log that move at random, even between the statements of one poll."""

import operator
from dataclasses import dataclass, field
from itertools import count

from streamer.core.probe import Probe
from streamer.core.rows import Rows
from streamer.core.schema import Column, Kind, TableSchema
from streamer.core.selection import AnyOf, Compare, In, IsNull, Mark, Not, Relation, WrittenSince
from streamer.ports.log import Topic
from streamer.ports.source import CursorFacts

NAMES = ("id", "stamp", "value")
COLUMNS = tuple(Column(name, Kind.INTEGER, "int", nullable=name == "stamp") for name in NAMES)
TABLE = Relation(TableSchema("model", "db", None, "t", COLUMNS, ("id",)))
MOVES = 300
COMPARISONS = {"<=": operator.le, "<": operator.lt, ">": operator.gt}


class Crash(Exception):
    pass


@dataclass
class Transaction:
    number: int
    began: float
    rows: dict = field(default_factory=dict)


class World:
    """Like PostgreSQL, it stamps a row with its transaction's start, and numbers rows as they come."""

    def __init__(self, random, tick, updates):
        self.random = random
        self.now = 1_800_000_000.5
        self.is_lively = True
        self.moves = 0
        self.committed = {}
        self.open = []
        self._tick = tick
        self._updates = updates
        self._numbers, self._ids, self._values = count(1), count(1), count(1)
        self._commits = 0
        self._bursts = random.choice([[1], [1, 1, 1, 3], [1, 1, 1, 3, 15]])
        self._slowness = random.choice([0.02, 0.3, 0.9])

    def monotonic(self):
        return self.now

    def move(self):
        for _ in range(self.random.choice([0, 0, 1, 4]) if self.is_lively else 0):
            self.moves += 1
            self.is_lively = self.moves < MOVES  # or each read would give the next one more to read
            self.now += self.random.choice([0.001, 0.01, 0.4, 3])
            self.random.choice([self.begin, self._write, self._write, self._end])()

    def begin(self):
        if len(self.open) < 4:
            self.open.append(Transaction(next(self._numbers), self.now))

    def _write(self):
        if not self.open:
            return
        writer = self.random.choice(self.open)
        for _ in range(self.random.choice(self._bursts)):
            locked = {key for other in self.open for key in other.rows}
            # An update that stamps a row further back than before is one that no cursor can see.
            free = [
                key for key, row in self.committed.items() if key not in locked and row["by"] < writer.number
            ]
            is_update = self._updates and free and self.random.random() < 0.3
            key = self.random.choice(free) if is_update else next(self._ids)
            stamp = int(self._stamp_time(writer) // self._tick * self._tick)
            if self._updates and self.random.random() < 0.05:
                stamp = self.random.choice([None, stamp + 60, stamp + 10**6])
            writer.rows[key] = {"id": key, "stamp": stamp, "value": next(self._values), "by": writer.number}

    def _stamp_time(self, writer):
        return writer.began

    def _end(self):
        if self.open:
            candidates = self.open[1:] if self.random.random() < self._slowness else self.open
            if candidates:
                self.end(self.random.choice(candidates), commit=self.random.random() < 0.85)

    def end(self, writer, commit=True):
        self.open.remove(writer)
        self._commits += 1
        if commit:
            self.committed.update(writer.rows)

    # The Source port

    async def cursor_facts(self, relation, order):
        return CursorFacts(indexed=True, versioned=True, generated=order == ("id",))

    async def probe(self, relation, order, max_age):
        self.move()
        self.now += 0.0001
        oldest = min((writer.number for writer in self.open), default=None) or next(self._numbers)
        writers = {str(writer.number): "a writer" for writer in self.open}
        return Probe(self.now, self.now, writers=writers, version=str(oldest), commits=str(self._commits))

    async def read(self, select):
        self.move()
        rows = _selected(self.committed.values(), select)
        while rows:
            size = self.random.randint(1, 6)
            page, rows = rows[:size], rows[size:]
            self.now += 0.0001
            yield Rows.of(select.columns, [[row[name] for name in select.columns] for row in page])
            self.move()


class PendingWorld(World):
    """Like MySQL, it stamps a row as it is written, lists no transactions, and shows uncommitted rows."""

    def _stamp_time(self, writer):
        return self.now

    async def cursor_facts(self, relation, order):
        return CursorFacts(indexed=True, shows_pending=True, generated=order == ("id",))

    async def probe(self, relation, order, max_age):
        probe = await super().probe(relation, order, max_age)
        return Probe(probe.now, probe.taken)

    async def first_pending(self, select):
        self.move()
        rows = _selected((row for writer in self.open for row in writer.rows.values()), select)
        return Mark(tuple(rows[0][name] for name in select.order)) if rows else None


def _selected(rows, select):
    rows = [row for row in rows if all(_holds(one, row) for one in select.conditions)]
    rows = [row for row in rows if _is_between(row, select)]
    rows.sort(key=lambda row: [row[name] for name in select.order], reverse=select.descending)
    return rows[select.offset :][: select.limit]


def _holds(condition, row):
    """In SQL's three-valued logic."""
    match condition:
        case IsNull(column):
            return row[column] is None
        case Compare(column, sign, value):
            return None if row[column] is None else COMPARISONS[sign](row[column], value)
        case Not(inner):
            return None if (held := _holds(inner, row)) is None else not held
        case AnyOf(conditions):
            return any(_holds(one, row) for one in conditions)
        case In(columns, wanted):
            return tuple(row[name] for name in columns) in wanted
        case WrittenSince(version):
            return row["by"] >= int(version)
    raise AssertionError(condition)


def _is_between(row, select):
    def is_past(mark):
        place = tuple(row[name] for name in select.order[: len(mark.values)])
        return place >= mark.values if mark.before else place > mark.values

    return (not select.after or is_past(select.after)) and not (select.until and is_past(select.until))


class ModelLog:
    """An outlet that may commit after any send, and crash before or after any commit."""

    def __init__(self, world):
        self.values = []
        self.entries = {}
        self._world = world
        self._open = [], {}

    async def topic(self, name):
        return Topic(1, 10**6)

    async def send(self, records, entries):
        self._open[0].extend(value for some in records for value in some.values)
        self._open[1].update(entries)
        if self._world.random.random() < 0.3:
            await self.flush()

    async def flush(self):
        if self._open[1]:
            self._maybe_crash()
            self.values += self._open[0]
            self.entries.update(self._open[1])
            self._open = [], {}
            self._maybe_crash()

    def _maybe_crash(self):
        if self._world.is_lively and self._world.random.random() < 0.04:
            self._open = [], {}
            raise Crash

    async def stored(self, shelf, prefix):
        for (place, key), value in sorted(self.entries.items()):
            if place == shelf and key.startswith(prefix) and value is not None:
                yield key, value

    def entries_of(self, shelf):
        return [value for (place, _), value in self.entries.items() if place == shelf and value is not None]
