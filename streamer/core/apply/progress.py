"""How far a partition has been applied, and how each of its tables stands."""

from bisect import bisect_left
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import msgspec
import xxhash

from streamer.core.apply.decode import Page, Source
from streamer.core.apply.policy import Tally
from streamer.core.stored import Stored

# A stream is one source table's events in one topic. This name stands for the applier as a whole.
WHOLE_APPLIER = ""
_WITNESSES = 4


def stream_name(topic: str, namespace: str | None, table: str | None) -> str:
    """It owes nothing to the config, so held events survive a change of the target's name."""
    name = f"{topic}/{'.'.join(filter(None, (namespace, table)))}"
    text = ascii(name)[1:-1]
    return text if len(text) <= 300 else f"{topic}/{xxhash.xxh3_64_hexdigest(name.encode())}"


@dataclass(frozen=True)
class Standing:
    table: str
    tally: Tally = field(default_factory=dict)
    halted: str | None = None  # why the table is suspended, or the applier stopped


class Hold(msgspec.Struct, frozen=True):
    """A stream's events from `offset` on are still to be applied."""

    offset: int
    source: Source


class Progress(Stored, frozen=True):
    next_offset: int
    witnesses: tuple[tuple[int, str], ...] = ()  # the offsets and checksums of the last few records
    source: Source = Source()  # of the last event
    holds: dict[str, Hold] = msgspec.field(default_factory=dict)

    @property
    def oldest_needed(self) -> int:
        return min([self.next_offset, *(hold.offset for hold in self.holds.values())])

    def resume_point(self, halted: Collection[str]) -> Hold:
        holds = (hold for stream, hold in self.holds.items() if stream not in halted)
        return min([Hold(self.next_offset, self.source), *holds], key=lambda hold: hold.offset)

    def read_from(self, wanted: int, first_in_log: int) -> int:
        """Early enough to see the witnesses, if the log still has them."""
        return min(wanted, max(self.witnesses[0][0], first_in_log)) if self.witnesses else wanted

    def due_from(self, stream: str) -> int:
        return self.holds[stream].offset if stream in self.holds else self.next_offset

    def passed_over(self, start: int) -> set[str]:
        """The streams that a page read from `start` must leave alone, as their earlier events come first."""
        return {stream for stream, hold in self.holds.items() if hold.offset < start}

    def after(
        self, page: Page, end: int, source: Source, skipped: Collection[str], new_holds: Mapping[str, Hold]
    ) -> "Progress":
        """Once `page` is applied up to `end`, but for the `skipped` streams and from the `new_holds` on."""
        next_offset = max(self.next_offset, end)
        holds = {
            stream: hold if stream in skipped or hold.offset >= end else Hold(end, hold.source)
            for stream, hold in self.holds.items()
        } | dict(new_holds)
        holds = {stream: hold for stream, hold in holds.items() if hold.offset < next_offset}
        if end <= self.next_offset:
            return Progress(next_offset, self.witnesses, self.source, holds)
        last = range(bisect_left(page.offsets, end))[-_WITNESSES:]
        seen = dict(self.witnesses) | {page.offsets[place]: _checksum(page, place) for place in last}
        return Progress(next_offset, tuple(sorted(seen.items())[-_WITNESSES:]), source, holds)

    def is_contradicted_by(self, page: Page) -> bool:
        """Whether the topic is no longer the one that was applied.

        Compaction may have removed a witness, but it never changes one or puts a record between two.
        """
        seen = dict(self.witnesses)
        ends = (min(seen, default=self.next_offset), self.next_offset)
        places = range(*(bisect_left(page.offsets, offset) for offset in ends))
        return any(seen.get(page.offsets[place]) != _checksum(page, place) for place in places)


def _checksum(page: Page, place: int) -> str:
    return xxhash.xxh3_64_hexdigest(b"%b\n%b" % (page.keys[place] or b"", page.values[place] or b""))
