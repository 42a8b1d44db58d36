"""Reading one topic from its beginning, outside any group."""

import time
from collections.abc import AsyncGenerator

from streamer.core.records import Fetched, Partition
from streamer.ports.log import Log

_WAIT_SECONDS = 0.5
_LOOK_SECONDS = 5.0


async def follow(log: Log, topic: str, once: bool) -> AsyncGenerator[Fetched, None]:
    """With `once`, at least to the topic's present end. Otherwise for ever, new partitions included."""
    offsets: dict[Partition, int] = {}
    while True:
        count = (await log.topics()).get(topic, 0)
        extents = await log.extents([Partition(topic, number) for number in range(count)])
        offsets = {partition: extent.first for partition, extent in extents.items()} | offsets
        reader = await log.read(offsets)
        look_at = time.monotonic() + (_LOOK_SECONDS if count else 0)
        try:
            while not once or any(offsets[partition] < extent.end for partition, extent in extents.items()):
                for fetched in await reader.fetch(_WAIT_SECONDS):
                    offsets[fetched.partition] = fetched.next_offset
                    if fetched.values:
                        yield fetched
                if not once and time.monotonic() > look_at:
                    if (await log.topics()).get(topic, 0) != count:
                        break
                    look_at = time.monotonic() + (_LOOK_SECONDS if count else 0)
            else:
                return
        finally:
            await reader.close()
