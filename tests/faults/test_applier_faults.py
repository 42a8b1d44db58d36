"""An applier is killed, frozen, cut off and replaced, and each event is still applied once.

The events are inserts, so one that is applied twice shows as an exception.
"""

import asyncio
import resource

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete

from streamer.core.errors import UnavailableError, UserError
from streamer.core.records import Partition
from streamer.logs.embedded import EmbeddedLog
from streamer.logs.kafka import KafkaLog, KafkaOptions
from streamer.runtime.waiting import background
from tests.servers.postgres import Postgres
from tests.support.applying import Applying, c
from tests.support.logs import closing
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

ITEMS = "CREATE TABLE items (id integer PRIMARY KEY, note text)"
QUICKLY = {"interval": "50ms", "double": False}


class Job(Applying):
    """An applier that may run in this process or in a project's, on the project's log."""

    def __init__(self, project, database, partitions=4, **config):
        super().__init__(project.folder, database, topics=[project.name])
        self.project = project
        self.deployment = project.name
        self.sent = 0
        if project.kafka:
            self.open_log = lambda: KafkaLog(project.name, KafkaOptions(project.kafka, partitions))
        else:
            self.open_log = lambda: EmbeddedLog(project.folder / ".streamer", 3600, project.name)
        self.configure(database.url, **config)

    def configure(self, url, **config):
        appliers = {self.name: {"connection": "target", **self.settings}}
        self.project.configure(connections={"target": url}, appliers=appliers, retry=QUICKLY, **config)

    async def add(self, count):
        await self.send(*map(c, range(self.sent, self.sent + count)), topic=self.project.name)
        self.sent += count

    async def applied(self):
        return await self.database.value("SELECT count(*) FROM items")

    async def ends_with_each_event_once(self):
        await eventually(self.applied, self.sent)
        await self.once()
        assert (await self.applied(), await self.exceptions()) == (self.sent, [])


@pytest.fixture
async def items(postgres):
    await postgres.execute(ITEMS)
    return postgres


@pytest.fixture
async def admin(kafka):
    async with closing(AIOKafkaAdminClient(bootstrap_servers=kafka)) as admin:
        await admin.start()
        yield admin


async def test_a_kill_at_each_stage_loses_and_repeats_nothing(each_project, target):
    await target.execute(ITEMS)
    job = Job(each_project, target)
    for stage in ("page_fetched", "rows_written", "page_committed"):
        before = await job.applied()
        await job.add(40)
        await each_project.run_until_killed("apply", "--once", at=stage)
        assert (await job.applied() > before) == (stage == "page_committed")
    await job.once()
    await job.ends_with_each_event_once()


async def test_a_lost_reply_to_a_commit_repeats_nothing(project, items):
    job = Job(project, items)
    await job.add(1)
    await job.once()
    async with Proxy(items.url) as network:
        job.url = network.address
        await job.add(10)
        seen = []
        lost = network.lose_reply(
            lambda sent: seen.append(b"SET next_offset" in sent) or (any(seen) and b"COMMIT\0" in sent)
        )
        with pytest.raises(UnavailableError):
            await job.once()
        assert lost.is_set()
        await job.ends_with_each_event_once()


@pytest.mark.parametrize("stage", ["page_fetched", "rows_written"])
async def test_a_frozen_owner_commits_nothing_once_it_is_replaced(kafka_project, items, stage):
    job = Job(kafka_project, items, partitions=1)
    await job.add(10)
    zombie = await kafka_project.run_until_frozen("apply", "--once", at=stage)
    await job.once()
    await items.execute("UPDATE items SET note = 'newer'")
    zombie.thaw()
    await zombie.finished(status=None)
    assert "applier a: 0 events" in zombie.stdout
    assert await items.column("SELECT DISTINCT note FROM items") == ["newer"]
    await job.ends_with_each_event_once()


async def test_an_applier_outlasts_a_silent_network_a_restart_and_a_read_only_spell(project, new_database):
    with Postgres() as server:
        database = await new_database("postgres", server.address)
        await database.execute(ITEMS)
        name = await database.value("SELECT current_database()")
        job = Job(project, database)
        async with Proxy(database.url) as network:
            job.configure(network.address, timeout="1s")
            await job.add(10)
            applier = project.start("apply")
            await eventually(job.applied, job.sent)

            network.go_silent()
            await job.add(10)
            await applier.prints("did not answer within 1 s")
            network.restore()
            await eventually(job.applied, job.sent)

            await database.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
            await database.close()
            await job.add(10)
            await asyncio.to_thread(server.restart, crash=True)
            await job.add(10)
            await applier.prints("read-only transaction")
            assert (
                await job.applied()
                == await database.value("SELECT next_offset FROM streamer_offsets")
                < job.sent
            )

            await database.execute("SET default_transaction_read_only = off")
            await database.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")
            await eventually(job.applied, job.sent)
            await applier.stop()
        await job.ends_with_each_event_once()


async def test_a_full_disk_logs_nothing_and_moves_no_offset(project, sqlite):
    await sqlite.execute(ITEMS)
    job = Job(project, sqlite)
    await job.add(1)
    await job.once()
    await job.send(*(c(id, note="x" * 100_000) for id in range(1, 30)), topic=project.name)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, limits[1]))
    try:
        with pytest.raises(UnavailableError, match="SQLite"):
            await job.once()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert await job.applied() == await sqlite.value("SELECT next_offset FROM streamer_offsets") == 1
    await job.once()
    assert (await job.applied(), await job.exceptions()) == (30, [])


async def test_members_join_and_leave_while_a_lock_holds_a_page_open(kafka_project, items):
    job = Job(kafka_project, items)
    await job.add(40)
    waiting = "SELECT 1 FROM pg_locks WHERE relation = 'items'::regclass AND NOT granted"

    async def release_once_rebalanced(lock):
        await eventually(lambda: items.value("SELECT min(epoch) > 1 FROM streamer_offsets"))
        await lock.commit()

    async with job.running() as first:
        await eventually(job.applied, job.sent)
        lock = await items.begin()
        await lock.execute("LOCK items IN SHARE MODE")
        await job.add(40)
        await eventually(lambda: items.rows(waiting))
        async with background(release_once_rebalanced(lock)) as releasing, job.running() as second:
            await releasing
            await eventually(lambda: first.report.counts["events"] + second.report.counts["events"], job.sent)
            assert second.report.counts["events"]
        await job.add(40)
        await eventually(job.applied, job.sent)
    await job.ends_with_each_event_once()


async def test_lost_retention_stops_the_applier_until_its_offsets_are_reset(kafka_project, items, admin):
    job = Job(kafka_project, items, partitions=1)
    await job.add(2)
    await job.once()
    await job.add(5)
    await admin.delete_records({TopicPartition(kafka_project.name, 0): RecordsToDelete(before_offset=5)})
    with pytest.raises(UserError, match=r"retention removed the unread offset 3.*position reset a"):
        await job.once()
    async with job.applier() as applier:
        await applier.reset_position("beginning")
    assert (await job.once()).counts["events"] == 3


async def test_a_topic_refilled_past_the_offset_stops_the_applier(kafka_project, items, admin):
    job, topic = Job(kafka_project, items, partitions=1), kafka_project.name
    await job.add(5)
    await job.once()
    await admin.delete_topics([topic])

    async def is_made_anew():
        return not (await admin.create_topics([NewTopic(topic, 1, 1)])).topic_errors[0][1]

    await eventually(is_made_anew)
    await job.add(20)
    with pytest.raises(UserError, match="deleted and created anew"):
        await job.once()
    assert await job.applied() == 5


async def test_an_applier_takes_over_from_another_tools_group(kafka_project, items):
    job, topic = Job(kafka_project, items, partitions=1), kafka_project.name
    await job.add(5)
    job.settings["start"] = {"group": f"{topic}.theirs"}
    with pytest.raises(UserError, match="has no offsets"):
        await job.once()
    async with closing(job.open_log()) as log:
        await log.record_progress("theirs", {Partition(topic, 0): 3})
        await job.once()
        assert await log.group_offsets(f"{topic}.a") == {Partition(topic, 0): 6}
    assert await items.column("SELECT id FROM items ORDER BY id") == [3, 4]


async def test_partitions_count_towards_one_escalation_and_all_catch_up_on_resume(kafka_project, items):
    job = Job(kafka_project, items)
    job.settings["conflicts"] = {"escalate": {"after": 25, "action": "suspend"}}
    await items.execute("INSERT INTO items SELECT generate_series(0, 199, 2)")
    await job.add(200)
    assert (await job.once()).suspended_tables == ["public.items"]
    assert len(await job.exceptions()) == 24
    assert (await job.standing())["retention_left_seconds"] > 0

    job.settings["conflicts"] = {}
    await job.resume()
    await job.once()
    assert (await job.applied(), len(await job.exceptions())) == (200, 100)
