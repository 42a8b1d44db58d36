"""The Kafka log on two brokers, while leaders and coordinators move between them."""

import asyncio

import pytest

from streamer.core.errors import FencedError, UnavailableError
from streamer.logs.kafka import KafkaLog, KafkaOptions
from tests.servers.kafka import Kafka
from tests.support.logs import closing, numbered, numbers, partitions_of, position, shelf, write
from tests.support.waiting import eventually

REPLICATED = {
    "default.replication.factor": 2,
    "offsets.topic.replication.factor": 2,
    "transaction.state.log.replication.factor": 2,
    "transaction.state.log.num.partitions": 4,
}
WRITERS = "abcd"  # as transactional ids, these fall on different coordinators
PAGE = 20


@pytest.fixture
def brokers():
    with Kafka(REPLICATED) as first:
        second = Kafka(REPLICATED | {"node.id": 2, "process.roles": "broker"})
        second.settings["controller.quorum.voters"] = first.settings["controller.quorum.voters"]
        listeners = [one for one in second.settings["listeners"].split(",") if "CONTROLLER" not in one]
        second.settings["listeners"] = second.settings["advertised.listeners"] = ",".join(listeners)
        with second:
            yield first, second


async def keep_writing(log, owner, committed, stopping):
    """As a poller does: after any failure, claim again and go on from the stored position."""
    while not stopping.is_set():
        try:
            async with closing(await log.claim(owner)) as lease:
                count = int((await shelf(log, owner))[owner])
                while not stopping.is_set():
                    await lease.append(numbered(owner, count, count + PAGE))
                    await lease.commit(position(b"%d" % (count + PAGE), key=owner))
                    count = committed[owner] = count + PAGE
                    await asyncio.sleep(0.02)
        except (UnavailableError, FencedError):
            await asyncio.sleep(0.1)


async def keep_reading(log, offsets, seen):
    while True:
        try:
            async with closing(await log.read(offsets)) as reader:
                while True:
                    for fetched in await reader.fetch(1):
                        offsets[fetched.partition] = fetched.next_offset
                        seen[fetched.partition.topic] += fetched.values
        except UnavailableError:
            await asyncio.sleep(0.1)


async def test_nothing_is_lost_or_repeated_when_a_broker_hands_over(brokers):
    options = KafkaOptions(",".join(broker.address for broker in brokers), partitions=2)
    committed, seen, offsets = dict.fromkeys(WRITERS, PAGE), {owner: [] for owner in WRITERS}, {}
    stopping = asyncio.Event()

    async def all_make_progress():
        before = dict(committed)
        await eventually(lambda: all(committed[owner] > before[owner] + 5 * PAGE for owner in WRITERS))

    async with closing(KafkaLog("cluster", options)) as log, asyncio.TaskGroup() as tasks:
        for owner in WRITERS:
            await write(log, numbered(owner, 0, PAGE), position(b"%d" % PAGE, key=owner), owner)
            offsets |= dict.fromkeys(await partitions_of(log, owner), 0)
        reading = tasks.create_task(keep_reading(log, offsets, seen))
        writing = [tasks.create_task(keep_writing(log, owner, committed, stopping)) for owner in WRITERS]

        await all_make_progress()
        await asyncio.to_thread(brokers[1].stop)
        await all_make_progress()
        stopping.set()
        await asyncio.gather(*writing)

        expected = {owner: numbers(0, int(count)) for owner, count in (await shelf(log)).items()}
        await eventually(lambda: {owner: sorted(seen[owner], key=int) for owner in WRITERS}, expected)
        reading.cancel()
