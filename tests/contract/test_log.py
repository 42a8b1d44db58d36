"""The Log port's promises, on both logs."""

import asyncio
import random
from contextlib import AsyncExitStack, aclosing, suppress

import pytest

from streamer.core.errors import FencedError, OffsetGoneError, UnavailableError
from streamer.core.records import Extent, Partition, Records
from streamer.logs.embedded import EmbeddedLog
from streamer.logs.kafka import KafkaLog, KafkaOptions
from streamer.ports.log import Shelf
from tests.support.logs import (
    closing,
    following,
    numbered,
    numbers,
    partitions_of,
    position,
    read_all,
    shelf,
    values_of,
    write,
)
from tests.support.waiting import eventually


@pytest.fixture(params=["embedded", "kafka"])
async def open_log(request, server_address, tmp_path, name):
    """Each call stands for another process."""
    async with AsyncExitStack() as cleanup:

        def open_log(deployment=name):
            if request.param == "kafka":
                log = KafkaLog(deployment, KafkaOptions(server_address("kafka"), partitions=3))
            else:
                log = EmbeddedLog(tmp_path / "log", 3600, deployment)
            cleanup.push_async_callback(log.close)
            return log

        yield open_log


@pytest.fixture
def log(open_log):
    return open_log()


def as_rows(found):
    return [
        row
        for fetched in found
        for row in zip(fetched.keys, fetched.values, fetched.headers or [[]] * len(fetched.keys), strict=True)
    ]


async def test_keys_values_tombstones_and_headers_arrive_as_written(log, open_log, name):
    rows = [
        (b"a", b"\x00\xff", [("h", b"1"), ("h", b""), ("é", b"\n")]),
        (b"a", None, []),
        (None, b"no key", []),
        (b"", b"", [("only", b"this")]),
    ]
    await write(log, Records(name, *map(list, zip(*rows, strict=True))))

    assert sorted(as_rows(await read_all(open_log(), name)), key=repr) == sorted(rows, key=repr)


async def test_a_large_transaction_keeps_each_keys_order_and_comes_back_in_pages(log, name):
    noise = random.Random(1)
    keys = [b"%d" % (n % 50) for n in range(24_000)]
    values = [b"%08d" % n + noise.randbytes(1000) for n in range(24_000)]
    await log.ensure_topic(name)
    async with closing(await log.claim("writer")) as lease:
        for start, stop in [(0, 1), (1, 20_000), (20_000, 20_100), (20_100, 24_000)]:
            await lease.append(Records(name, keys[start:stop], values[start:stop]))
        await lease.commit({})

    found = await read_all(log, name)

    by_key = sorted(as_rows(found), key=lambda row: row[0])
    assert [(key, value) for key, value, _ in by_key] == sorted(zip(keys, values, strict=True))
    assert max(len(fetched.values) for fetched in found) < 8000
    assert all(fetched.headers is None for fetched in found)


async def test_the_largest_record_promised_is_taken_even_if_it_will_not_compress(log, name):
    value = random.Random(1).randbytes((await log.ensure_topic(name)).max_record_bytes - 1)
    await write(log, Records(name, [b"k", b"k", b"k"], [b"before", value, b"after"]))

    assert [row[1] for row in as_rows(await read_all(log, name))] == [b"before", value, b"after"]


async def test_records_and_entries_commit_together_or_not_at_all(log, open_log, name):
    await write(log, numbered(name, 0, 3), position(b"3"))
    async with closing(await log.claim("writer")) as abandoned:
        await abandoned.append(numbered(name, 3, 30_000))
        assert await values_of(open_log(), name) == numbers(0, 3)
    assert await shelf(log) == {"orders": b"3"}

    await write(log, numbered(name, 3, 5), position(b"5"))

    assert await values_of(open_log(), name) == numbers(0, 5)
    assert await shelf(open_log()) == {"orders": b"5"}


async def test_a_commit_shows_at_once_in_extents_and_entries(log, name):
    await log.ensure_topic(name)
    async with closing(await log.claim("writer")) as lease:
        for count in range(1, 15):
            await lease.append(numbered(name, count - 1, count))
            await lease.commit(position(b"%d" % count))
            if count % 2:
                assert await shelf(log) == {"orders": b"%d" % count}
            else:
                assert await values_of(log, name) == numbers(0, count)


@pytest.mark.parametrize("unsent", [0, 1, 30_000])
async def test_a_replaced_lease_commits_nothing(log, open_log, name, unsent):
    await log.ensure_topic(name)
    zombie = await log.claim("writer")
    await zombie.commit(position(b"old"))
    await zombie.append(numbered(name, 100, 100 + unsent))

    await write(open_log(), numbered(name, 0, 2), position(b"new"))

    with pytest.raises(FencedError):
        await zombie.commit(position(b"zombie") if unsent else {})
    with pytest.raises(UnavailableError):
        await zombie.commit({})
    await zombie.close()
    assert await values_of(log, name) == numbers(0, 2)
    assert await shelf(log) == {"orders": b"new"}


async def test_owners_and_deployments_do_not_fence_each_other(log, open_log, name):
    other = open_log(f"{name}-other")
    leases = [await log.claim("a"), await log.claim("b"), await other.claim("a")]
    for number, lease in enumerate(leases):
        await lease.commit(position(b"x", key=str(number)))
        await lease.close()

    assert list(await shelf(log)) == ["0", "1"]
    assert list(await shelf(log, deployment=f"{name}-other")) == list(await shelf(other)) == ["2"]


async def test_entries_come_by_shelf_and_prefix_in_key_order(log, open_log):
    keys = [f"a%/{n:03}" for n in range(100)] + ["a%/é", "a%/𝄞"]
    async with closing(await log.claim("writer")) as lease:
        neighbours = {(Shelf.MEMORY, "a%"): b"", (Shelf.MEMORY, "ab/1"): b"", (Shelf.SCHEMAS, "a%/s"): b"s"}
        await lease.commit({(Shelf.MEMORY, key): b"1" for key in reversed(keys)} | neighbours)
        assert list(await shelf(log, "a%/", Shelf.MEMORY)) == keys
        await lease.commit({(Shelf.MEMORY, keys[0]): None, (Shelf.MEMORY, keys[1]): bytes(500_000)})

    for reader in (log, open_log()):
        found = await shelf(reader, "a%/", Shelf.MEMORY)
        assert (list(found), found[keys[1]]) == (keys[1:], bytes(500_000))
        assert [key async for key, _ in reader.entries(Shelf.MEMORY, "a%/", start=keys[40])] == keys[40:]
        assert await shelf(reader, "", Shelf.SCHEMAS) == {"a%/s": b"s"}


async def test_looking_creates_nothing(log, name, tmp_path):
    partition = Partition(name, 0)

    assert await log.extents([partition]) == {partition: Extent(0, 0)}
    assert await shelf(log) == {}
    assert await log.group_offsets(name) == {}
    assert await log.retention_left({partition: 0}) is None
    async with closing(await log.read({partition: 0})) as reader, aclosing(log.watch("")) as notes:
        assert await reader.fetch(0.05) == []
        assert await anext(notes) == {}

    assert name not in await log.topics()
    assert not list(tmp_path.iterdir())


async def test_state_topics_are_not_listed(log, open_log, name):
    await write(log, numbered(name, 0, 1), position(b"1"))

    assert [topic for topic in await open_log(f"{name}-other").topics() if name in topic] == [name]


async def test_reading_starts_in_the_middle_of_a_page(log, name):
    await write(log, Records(name, [None] * 10, numbers(0, 10)))

    async with closing(await log.read({Partition(name, 0): 7})) as reader:
        (fetched,) = await reader.fetch(30)

    assert (list(fetched.offsets), fetched.values) == ([7, 8, 9], numbers(7, 10))
    assert fetched.next_offset >= 10
    assert fetched.appended_at > 1.7e9


@pytest.mark.parametrize("topic_exists", [True, False])
async def test_a_waiting_reader_gets_another_processs_commit(log, open_log, name, topic_exists):
    if topic_exists:
        await log.ensure_topic(name)
    async with closing(await log.read({Partition(name, 0): 0})) as reader:
        assert await reader.fetch(0.05) == []
        waiting = asyncio.create_task(reader.fetch(60))
        await write(open_log(), Records(name, [None], [b"hello"]))

        assert [fetched.values for fetched in await waiting] == [[b"hello"]]


async def test_a_cancelled_fetch_loses_nothing(log, name):
    await write(log, Records(name, [None] * 3, numbers(0, 3)))
    found = []
    async with closing(await log.read({Partition(name, 0): 0})) as reader:
        for attempt in range(1000):
            with suppress(TimeoutError):
                async with asyncio.timeout(attempt / 10_000):
                    found = await reader.fetch(1)
                    break

    assert [fetched.values for fetched in found] == [numbers(0, 3)]


@pytest.mark.parametrize("topic_exists", [True, False])
async def test_an_offset_past_the_end_is_an_error_not_a_jump(log, name, topic_exists):
    if topic_exists:
        await write(log, numbered(name, 0, 3))

    async with closing(await log.read({Partition(name, 0): 50})) as reader:
        with pytest.raises(OffsetGoneError, match="deleted or created anew"):
            await reader.fetch(30)


async def test_watch_follows_the_notes_under_its_prefix(log, open_log):
    poster = open_log()
    async with following(log.watch("report/")) as notes:
        await eventually(lambda: notes.latest, {})
        await poster.post("other", b"0")
        await poster.post("report/a", b"1")
        await eventually(lambda: notes.latest, {"report/a": b"1"})
        await poster.post("report/a", None)
        await eventually(lambda: notes.latest, {})
    assert await shelf(log, "", Shelf.NOTES) == {"other": b"0"}


async def test_members_share_tasks_and_take_over_from_one_that_leaves(log, open_log):
    tasks = ["a", "b", "c"]
    async with following(log.share_tasks("pollers", tasks)) as first:
        await eventually(lambda: first.latest, set(tasks))
        async with following(open_log().share_tasks("pollers", tasks)) as second:
            await eventually(lambda: second.latest and sorted([*first.latest, *second.latest]), tasks)
        await eventually(lambda: first.latest, set(tasks))


async def test_a_share_grows_with_matching_topics_and_progress_is_recorded(log, open_log, name):
    for topic in (f"{name}.named", f"{name}.unrelated", f"{name}.t.dead-letters"):
        await log.ensure_topic(topic)
    named = await partitions_of(log, f"{name}.named")
    async with following(log.share_partitions("copy", [f"{name}.named", f"{name}.t.*", "absent"])) as share:
        await eventually(lambda: share.latest, set(named))
        await log.record_progress("copy", {named[0]: 7})
        assert await open_log().group_offsets(f"{name}.copy") == {named[0]: 7}

        await open_log().ensure_topic(f"{name}.t.later")
        later = await partitions_of(log, f"{name}.t.later")
        await eventually(lambda: share.latest, {*named, *later})

    await log.record_progress("copy", {named[0]: 9})
    assert (await log.group_offsets(f"{name}.copy"))[named[0]] == 9
