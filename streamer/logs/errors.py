"""The errors that both logs raise, in the same words."""

from streamer.core.errors import FencedError, OffsetGoneError, UnavailableError
from streamer.core.records import Extent, Partition


def offset_gone(partition: Partition, offset: int, extent: Extent) -> OffsetGoneError:
    where = f"Partition {partition.number} of topic {partition.topic!r}"
    if offset < extent.first:
        return OffsetGoneError(
            f"{where} now starts at offset {extent.first}: retention removed the unread offset {offset}."
        )
    return OffsetGoneError(
        f"{where} ends at offset {extent.end}, before offset {offset}: the topic was deleted or created anew."
    )


def fenced(owner: str) -> FencedError:
    return FencedError(f"Another process has claimed {owner!r}.")


def spent(owner: str) -> UnavailableError:
    return UnavailableError(f"An earlier write of {owner!r} to the log did not finish.")
