"""Events that were kept instead of applied: exceptions, and those parked behind a constraint."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from itertools import groupby
from typing import ClassVar

import msgspec
import xxhash

from streamer.core.apply.bind import Change
from streamer.core.apply.decode import DELETES, TOMBSTONE, Event, Page, PageDecoder, Source, Stretch
from streamer.core.names import match_name
from streamer.core.records import Headers, Partition

STAND_IN = "#"


class Status(StrEnum):
    PARKED = "parked"
    OPEN = "open"
    SUPERSEDED = "superseded"
    REPLAYED = "replayed"
    DISCARDED = "discarded"


class Half(StrEnum):
    """An update that changes the key does two things, and later changes may supersede either alone."""

    LEAVING = "leaving"  # the old key
    ARRIVING = "arriving"  # at the new one


@dataclass(slots=True)
class Kept:
    status: Status
    kept_at: datetime
    stream: str
    table: str
    partition: Partition
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Headers
    source: Source
    row_key: str  # `Change.key`
    columns: tuple[str, ...]  # those that it would write, the key's first
    fault: str
    sqlstate: str
    message: str
    id: int = 0  # given when it is stored; later ones are higher
    overwritten: tuple[str, ...] = ()  # the columns, key aside, that later changes have written
    old_key: str = ""  # `Change.old_key`
    superseded_half: Half | None = None

    @property
    def row_keys(self) -> tuple[str, ...]:
        return (self.row_key, self.old_key) if self.old_key else (self.row_key,)


@dataclass(frozen=True)
class Search:
    """Kept events in the order of their ids. An empty field rules nothing out.

    Where their raw events take more than MOST_BYTES, only the first few may be found.
    """

    MOST_BYTES: ClassVar[int] = 8 << 20

    statuses: Sequence[Status]  # PARKED alone, or any of the others
    ids: Sequence[int] = ()
    partition: Partition | None = None
    stream: str = ""
    row_keys: Sequence[str] = ()  # any of `Kept.row_keys`
    after_id: int = 0
    limit: int | None = None
    with_events: bool = True  # False leaves out the raw key and value, which may be large


def stand_in_key(record_key: bytes | None) -> str:
    """The row key of an event whose own could not be read. Later records with the same key supersede it."""
    if not record_key or not record_key.startswith(b"{"):
        return ""  # only a JSON object names a row
    return STAND_IN + xxhash.xxh3_128_hexdigest(record_key)


def reread(kept: Sequence[Kept]) -> tuple[Page, list[Stretch]]:
    """Kept events of one topic, as a page whose places are their indexes."""
    keys, values, headers = ([getattr(one, part) for one in kept] for part in ("key", "value", "headers"))
    page = Page(kept[0].partition.topic, [one.offset for one in kept], keys, values, headers)
    # Each is decoded alone, since its neighbours here were not its neighbours in the log.
    singles = [
        (stretch, place)
        for place, one in enumerate(kept)
        for stretch in PageDecoder(one.source).decode(Page("", [0], [one.key], [one.value], [one.headers]))
    ]
    stretches = []
    for (source, schema), group in groupby(singles, lambda single: (single[0].source, single[0].schema)):
        events, places = zip(*((stretch.events[0], place) for stretch, place in group), strict=True)
        stretches.append(Stretch(source, schema, places, events))
    return page, stretches


def still_due(stretch: Stretch, kept: Sequence[Kept]) -> Stretch:
    """Reread exceptions, without what later changes have superseded."""
    pairs = zip(stretch.places, stretch.events, strict=True)
    events = [_rest_of(event, kept[place]) for place, event in pairs]
    return Stretch(stretch.source, stretch.schema, stretch.places, events)


def _rest_of(event: Event, exception: Kept) -> Event:
    if not event.after:
        return event
    if exception.superseded_half is Half.ARRIVING:
        return msgspec.structs.replace(event, op=TOMBSTONE, after=None)
    overwritten = exception.overwritten
    after = {field: value for field, value in event.after.items() if not match_name(field, overwritten)}
    if exception.superseded_half is Half.LEAVING:
        # The row at the old key is a newer one, so the event alone must make the row at the new key.
        return msgspec.structs.replace(event, op="u" if overwritten else "c", before=None, after=after)
    return msgspec.structs.replace(event, after=after)


def overtaken(
    exceptions: Iterable[tuple[int, Kept]], applied: Iterable[Change], key: Sequence[str]
) -> Iterator[Kept]:
    """Take from each open exception what later changes wrote, and yield it if that changed it.

    An exception comes with its place in the page; only changes at higher places are later.
    """
    by_key = defaultdict(list)
    for change in applied:
        by_key[change.key].append(change)
        if change.old_key:
            by_key[change.old_key].append(Change(change.place, "d", change.old_key))
    for place, exception in exceptions:
        at_new, at_old = (
            [change for change in by_key.get(row_key, ()) if row_key and change.place > place]
            for row_key in (exception.row_key, exception.old_key)
        )
        if not (at_new or at_old):
            continue
        written = {name for change in at_new for name in change.names}.union(exception.overwritten)
        exception.overwritten = tuple(sorted(written.difference(key)))
        due = set(Half if exception.old_key else [Half.ARRIVING]) - {exception.superseded_half}
        if at_old:
            due.discard(Half.LEAVING)
        if at_new and (written.issuperset(exception.columns) or any(one.op in DELETES for one in at_new)):
            due.discard(Half.ARRIVING)
        if not due:
            exception.status, exception.overwritten, exception.superseded_half = Status.SUPERSEDED, (), None
        elif exception.old_key:
            exception.superseded_half = next((half for half in Half if half not in due), None)
        yield exception
