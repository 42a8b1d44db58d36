"""What a log stores. Records move as parallel lists, since an object each costs more than its bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streamer.core.errors import OffsetGoneError

Headers = list[tuple[str, bytes]]

DEAD_LETTERS_SUFFIX = ".dead-letters"


class Partition(NamedTuple):
    topic: str
    number: int


class Extent(NamedTuple):
    """The offsets that a partition still holds. A reader is caught up once it has reached `end`."""

    first: int
    end: int


@dataclass(frozen=True, slots=True)
class Records:
    """Records on their way to one topic. A value of None is a tombstone."""

    topic: str
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Sequence[Headers] | None = None


@dataclass(frozen=True, slots=True)
class Fetched:
    """Consecutive committed records of one partition. Offsets have gaps, and the lists may be empty."""

    partition: Partition
    offsets: Sequence[int]
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Sequence[Headers] | None  # None where no record has any
    next_offset: int  # where reading goes on: past transaction markers and aborted records too
    appended_at: float  # of the last record, in seconds since 1970; 0 if there is none


def offset_gone(partition: Partition, offset: int, extent: Extent) -> OffsetGoneError:
    where = f"Partition {partition.number} of topic {partition.topic!r}"
    if offset < extent.first:
        return OffsetGoneError(
            f"{where} now starts at offset {extent.first}: retention removed the unread offset {offset}."
        )
    return OffsetGoneError(
        f"{where} ends at offset {extent.end}, before offset {offset}: the topic was deleted or created anew."
    )
