"""The late-commit window: which rows behind a cursor may still show, and which of them were sent.

    settled <= each segment's end <= emitted <= the gate

Rows up to `settled` are done with. Rows from there to `emitted` are remembered, so that a re-read sends only
what is new. A mark that was visible at some time is *stable* once every transaction that began by then has
ended and the lookback has passed: one more read up to it then sees all there will ever be.

Only the database can order marks, since only it knows the collation. Here they are compared for equality
alone, and ordered by when they were read.
"""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress, takewhile
from operator import ne

import msgspec
from msgspec.structs import replace

from streamer.core.probe import Probe
from streamer.core.rows import Value
from streamer.core.selection import Mark
from streamer.core.stored import Stored
from streamer.core.writers import UNKNOWN, Writers

MOST_ROWS = 400_000  # about 45 MiB in memory, and 9 MiB in the log
SMALL_TICK = 1000


class Segment(Stored, frozen=True):
    """The rows of one commit. It is written once, and removed once it has settled."""

    end: Mark
    at: float  # the source's clock after they were read
    identities: bytes  # 64-bit hashes of key and cursor
    contents: bytes  # 64-bit hashes of the rows

    def __len__(self) -> int:
        return len(self.identities) // 8


class Gate(msgspec.Struct, frozen=True):
    """A mark far ahead in a backlog. Once it is stable, the rows before it need no remembering."""

    mark: Mark
    at: float | None  # None: a first load, which does not wait


class Revisit(msgspec.Struct, frozen=True):
    """Rows that were passed unremembered before they were stable. They are sent again, once they are."""

    after: Mark | None
    until: Mark
    due: float  # when all transactions that began before this have ended
    version: str | None = None  # only rows written since


class WindowState(msgspec.Struct, frozen=True, omit_defaults=True):
    settled: Mark | None = None
    emitted: Mark | None = None
    gate: Gate | None = None
    revisits: tuple[Revisit, ...] = ()
    writers: dict[str, float] = {}
    probed_at: float = UNKNOWN


@dataclass(frozen=True)
class Hold:
    """`target` is stable by the clock, but the source shows an uncommitted row before it."""

    target: Mark
    row: Mark


@dataclass(frozen=True)
class Rules:
    lookback: float
    has_ties: bool  # rows may share a cursor value: a tick
    # When writers stop stamping a value, for a clock so coarse that the lookback does not cover it.
    tick_end: Callable[[Value], float | None] = lambda value: None
    most_rows: int = MOST_ROWS
    small_tick: int = SMALL_TICK


class Window:
    def __init__(self, state: WindowState, segments: dict[int, Segment], rules: Rules) -> None:
        self.settled, self.emitted, self.gate = state.settled, state.emitted, state.gate
        self.revisits = list(state.revisits)
        self.writers = Writers(state.writers, state.probed_at)
        self.rules = rules
        self.hold: Hold | None = None  # not stored, since it is found again before anything settles
        self.rows = 0
        self._segments: dict[int, Segment] = {}
        self._seen: dict[int, int] = {}
        self._changes: dict[int, Segment | None] = {}
        self._next = max(segments, default=0) + 1
        for number, segment in sorted(segments.items()):
            self._hold(number, segment)

    def state(self) -> WindowState:
        writers = self.writers
        revisits = tuple(self.revisits)
        return WindowState(self.settled, self.emitted, self.gate, revisits, writers.since, writers.probed_at)

    def take_changes(self) -> dict[int, Segment | None]:
        """The segments to store or remove with the next `state`."""
        changes, self._changes = self._changes, {}
        return changes

    @property
    def room(self) -> int:
        return max(0, self.rules.most_rows - self.rows)

    def observe(self, probe: Probe) -> None:
        """Every read that relies on a probe must start after it."""
        if probe.now < self.writers.probed_at:
            self._segments = {n: replace(one, at=min(one.at, probe.now)) for n, one in self._segments.items()}
        self.writers.observe(probe)

    def _is_stable(self, at: float) -> bool:
        return at + self.rules.lookback <= self.writers.ended_until

    # Remembering

    def unseen(self, identities: Sequence[int], contents: Sequence[int]) -> list[int]:
        """The indexes of the rows that were not sent as they now are."""
        return list(compress(range(len(identities)), map(ne, map(self._seen.get, identities), contents)))

    def remember(self, identities: Sequence[int], contents: Sequence[int], at: float) -> None:
        """Rows at or before `emitted` that are about to be sent."""
        assert self.emitted
        if self._segments:
            at = max(at, next(reversed(self._segments.values())).at)
        segment = Segment(self.emitted, at, array("Q", identities).tobytes(), array("Q", contents).tobytes())
        self._changes[self._next] = segment
        self._hold(self._next, segment)
        self._next += 1

    def _hold(self, number: int, segment: Segment) -> None:
        self._segments[number] = segment
        self._seen.update(zip(array("Q", segment.identities), array("Q", segment.contents), strict=True))
        self.rows += len(segment)

    def _forget(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            segment = self._segments.pop(number)
            self._changes[number] = None
            self.rows -= len(segment)
            for identity in array("Q", segment.identities):
                self._seen.pop(identity, None)
        if not self._segments:
            self._seen = {}  # a dict keeps its size when emptied

    def late_floor(self) -> Mark | None:
        """From where the transactions that have ended since the last re-read could have written."""
        since = self.writers.unread_since
        floor = next((one.end for one in reversed(self._segments.values()) if one.at <= since), None)
        if floor is None or self._is_settled_tick(floor):
            return self.settled
        return floor.tick_start() if self.rules.has_ties else floor

    def _is_settled_tick(self, mark: Mark) -> bool:
        return self.settled is not None and self.settled.cursor == mark.cursor

    # Settling

    def settle_target(self) -> Mark | None:
        """The furthest stable mark, if it is past `settled`. Re-read up to it, then call `settle`."""
        if self.hold:  # a later target might never be free of newer transactions
            return self.hold.target
        if self.is_gate_open:
            return None if self.settled == self.emitted else self.emitted
        stable = list(takewhile(lambda one: self._is_stable(one.at), self._segments.values()))
        if not stable:
            return None
        target = stable[-1].end
        if self.rules.has_ties and self._keeps_tick_open(target):
            target = target.tick_start()
        return None if target == self.settled else target

    def _keeps_tick_open(self, mark: Mark) -> bool:
        """A later write may share the last cursor value and have a lower key."""
        if mark.before or (self._is_settled_tick(mark) and self.settled != mark.tick_start()):
            return False
        rows = sum(len(one) for one in self._segments.values() if one.end.cursor == mark.cursor)
        return rows <= self.rules.small_tick or (self.is_tick_running(mark) and self.room > 0)

    def is_tick_running(self, mark: Mark) -> bool:
        end = self.rules.tick_end(mark.cursor)
        if end is None or any(revisit.after == mark.tick_start() for revisit in self.revisits):
            return False
        return end + self.rules.lookback > (self.writers.ended_until or self.writers.probed_at)

    def settle(self, target: Mark) -> None:
        """All rows up to `target` have been sent."""
        self.settled = target
        numbers = list(self._segments)
        ends = [one.end for one in self._segments.values()]
        if target.before and target != self.emitted:
            done = next(place for place, end in enumerate(ends) if end.cursor == target.cursor)
        else:
            done = len(ends) - ends[::-1].index(target) if target in ends else len(ends)
        self._forget(numbers[:done])

    def owe_running_tick(self, target: Mark) -> None:
        """A tick that outgrew the window is sent again when it ends. Call this before `settled` enters it."""
        if not self.rules.has_ties or target.before or self.is_gate_open or not self.is_tick_running(target):
            return
        due = (self.rules.tick_end(target.cursor) or 0) + self.rules.lookback
        self.revisits.append(Revisit(target.tick_start(), Mark(target.values[:1]), due))

    def due_revisit(self) -> Revisit | None:
        return next((one for one in self.revisits if one.due <= self.writers.ended_until), None)

    # Backlogs

    def place_gate(self, mark: Mark, at: float | None) -> None:
        """`mark` is past `emitted`. A gate never lets a running tick through."""
        if self.rules.has_ties and self.is_tick_running(mark):
            if self.emitted and self.emitted.cursor == mark.cursor:
                return
            mark = mark.tick_start()
        self.gate = Gate(mark, at)

    @property
    def is_gate_open(self) -> bool:
        if self.gate is None or self.hold:
            return False
        return self.gate.at is None or self._is_stable(self.gate.at)

    def jump(self, mark: Mark | None) -> None:
        """Put both marks at `mark`, with nothing remembered."""
        self._forget(list(self._segments))
        self.settled = self.emitted = mark
        self.hold = None
