"""Short ways to write to a log and read it back."""

import asyncio
from contextlib import aclosing, asynccontextmanager

from streamer.core.records import Partition, Records
from streamer.ports.log import Shelf


def numbered(topic, start, stop):
    return Records(topic, [b"k%d" % n for n in range(start, stop)], numbers(start, stop))


def numbers(start, stop):
    return [b"%d" % n for n in range(start, stop)]


def position(value, key="orders"):
    return {(Shelf.POSITIONS, key): value}


@asynccontextmanager
async def closing(opened):
    try:
        yield opened
    finally:
        await opened.close()


async def write(log, records, entries=None, owner="writer"):
    await log.ensure_topic(records.topic)
    async with closing(await log.claim(owner)) as lease:
        await lease.append(records)
        await lease.commit(entries or {})


async def shelf(log, prefix="", on=Shelf.POSITIONS, deployment=None):
    return {key: value async for key, value in log.entries(on, prefix, deployment)}


async def partitions_of(log, topic):
    return [Partition(topic, number) for number in range((await log.topics())[topic])]


async def read_all(log, topic):
    """Every Fetched, from the first offsets to the end."""
    extents = await log.extents(await partitions_of(log, topic))
    offsets = {partition: extent.first for partition, extent in extents.items()}
    found = []
    async with closing(await log.read(offsets)) as reader, asyncio.timeout(60):
        while any(offsets[partition] < extent.end for partition, extent in extents.items()):
            for fetched in await reader.fetch(1):
                offsets[fetched.partition] = fetched.next_offset
                found.append(fetched)
    return found


async def values_of(log, topic):
    """In numeric order, for records made by `numbered`."""
    return sorted((value for fetched in await read_all(log, topic) for value in fetched.values), key=int)


class Follower:
    latest = None


@asynccontextmanager
async def following(generator):
    """Keeps the last thing that a generator yielded in `latest`."""
    follower = Follower()

    async def follow():
        async with aclosing(generator):
            async for follower.latest in generator:
                pass

    task = asyncio.create_task(follow())
    try:
        yield follower
    finally:
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
