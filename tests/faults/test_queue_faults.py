"""Queues lose nothing through crashes, lost replies, locks and writers that race them."""

import asyncio
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest

from streamer.core.errors import UnavailableError, UserError
from streamer.detection.queue import taking
from streamer.detection.queue.pending import Receipts
from tests.support.polling import Polling, short
from tests.support.proxy import Proxy
from tests.support.queues import after_the_read, crash, ids_in, install, numbers
from tests.support.waiting import eventually

# A crash at "log_committed" is also what a lost reply to the log's commit looks like.
STAGES = ["page_read", "events_sent", "log_committed", "source_written"]
METHODS = {
    "drain": {"detect": "drain", "archive": "done"},
    "flag": {"detect": "flag", "column": "state", "value": "new", "set": "sent"},
    "eim": {"detect": "eim", "delete_rows": "successful"},
    "triggers": {"detect": "triggers"},
}
COLUMNS = "id int PRIMARY KEY, state varchar(9) DEFAULT 'new', if_row_stat varchar(30) DEFAULT 'MERGED', "
COLUMNS += "n int DEFAULT 0"
SAMPLE = Path(__file__).parents[1] / "samples" / "queue_1"


async def queue(database, folder, method, rows=3):
    await database.execute(
        f"CREATE TABLE jobs ({COLUMNS}); CREATE TABLE done ({COLUMNS.replace('PRIMARY KEY', '')});"
        f"INSERT INTO jobs (id) {numbers(rows)} SELECT i FROM n"
    )
    polling = Polling(folder, database.url, table="jobs", **METHODS[method])
    if method == "triggers":
        await install(polling)
    return polling


async def waiting(database):
    return await ids_in(database, where="state = 'new'")


def counted(events):
    return Counter(event["after"]["id"] for event in events)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("method", METHODS)
async def test_a_crash_at_any_stage_loses_nothing(database, tmp_path, method, stage):
    polling = await queue(database, tmp_path, method)
    await crash(polling, stage)
    before = await polling.new_events()
    assert set(await waiting(database)) | set(counted(before)) == {1, 2, 3}

    after = await polling.once()
    if database.engine != "postgres" and stage == "log_committed" and method != "triggers":
        assert short(after) == ["r1", "r2", "r3"]  # nothing proves that these are the rows that were sent
    else:
        assert counted(before + after) == {1: 1, 2: 1, 3: 1}
    assert await polling.ids() == []
    assert await waiting(database) == ([1, 2, 3] if method == "triggers" else [])
    assert await ids_in(database, "done") == ([1, 2, 3] if method == "drain" else [])


@pytest.mark.parametrize("stage", ["log_committed", "source_written"])
async def test_an_identical_row_inserted_after_a_crash_is_sent_too(database, tmp_path, stage):
    polling = await queue(database, tmp_path, "drain", rows=1)
    await crash(polling, stage)
    await database.execute("DELETE FROM jobs; INSERT INTO jobs (id) VALUES (1)")
    assert await polling.ids() == ["c1", "r1"]

    await database.execute("INSERT INTO jobs (id) VALUES (1)")
    assert await polling.ids() == ["c1"]


async def test_a_flag_is_not_finished_as_a_delete(postgres, tmp_path):
    polling = await queue(postgres, tmp_path, "flag")
    await crash(polling, "log_committed")
    polling.settings = {"table": "jobs", "detect": "drain", "where": "id = 1"}
    await polling.move("beginning")
    assert (await polling.ids(), await ids_in(postgres)) == (["r1", "r2", "r3", "r1"], [2, 3])


async def test_a_rewritten_table_loses_no_row_that_moved_into_a_sent_ones_place(postgres, tmp_path):
    polling = await queue(postgres, tmp_path, "drain")
    polling.settings["where"] = "id = 1"
    await crash(polling, "log_committed")
    await postgres.execute("DELETE FROM jobs WHERE id = 1")
    await postgres.execute("VACUUM FULL jobs")
    assert (await polling.ids(), await ids_in(postgres)) == (["c1"], [2, 3])


@pytest.mark.parametrize("statement", [b"WITH streamer_written", b"COMMIT"])
async def test_a_lost_reply_from_the_source_repeats_nothing(postgres, tmp_path, statement, monkeypatch):
    polling = await queue(postgres, tmp_path, "drain")
    async with Proxy(postgres.url) as proxy:

        async def lose_reply():
            proxy.lose_reply(statement)

        polling.url = proxy.address + "?sslmode=disable"
        after_the_read(monkeypatch, lose_reply)
        with pytest.raises(UnavailableError):
            await polling.once()
        assert await polling.ids() == ["c1", "c2", "c3"]
    assert (await ids_in(postgres), await ids_in(postgres, "done")) == ([], [1, 2, 3])


async def test_a_lock_on_a_sent_row_is_waited_out_and_shown(database, tmp_path, monkeypatch):
    polling = await queue(database, tmp_path, "drain")
    writer = await database.begin()
    await writer.execute("UPDATE jobs SET n = 1 WHERE id = 2")
    async with polling.running() as poller:
        assert await polling.arrivals(3) == ["c1", "c2", "c3"]
        await eventually(lambda: "locked" in (poller.report.blocker or ""))
        await writer.commit()
        assert await polling.arrivals(1) == ["r2"]
        await eventually(lambda: ids_in(database), [])
    assert await database.rows("SELECT id, n FROM done ORDER BY id") == [(1, 0), (2, 1), (3, 0)]


async def test_a_late_change_is_not_overtaken_by_the_next_to_its_key(postgres, tmp_path, monkeypatch):
    polling = await queue(postgres, tmp_path, "triggers", rows=2)
    await polling.once()
    slow = await postgres.begin()
    await slow.execute("UPDATE jobs SET n = 1 WHERE id = 1")
    await postgres.execute("UPDATE jobs SET n = 1 WHERE id = 2")

    async def commit_and_write_again():
        await slow.commit()
        await postgres.execute("UPDATE jobs SET n = 2 WHERE id = 1")

    monkeypatch.setattr(taking, "_FIRST_LIMIT", 1)
    after_the_read(monkeypatch, commit_and_write_again)
    assert [(one["after"]["id"], one["after"]["n"]) for one in await polling.once()] == [
        (2, 1),
        (1, 1),
        (1, 2),
    ]


@pytest.mark.parametrize("method", METHODS)
async def test_racing_writers_have_their_last_word_sent(database, tmp_path, method):
    polling = await queue(database, tmp_path, method, rows=1)
    polling.settings["every"] = "1ms"
    last = {1: 0}
    or_else = "ON DUPLICATE KEY UPDATE" if database.engine == "mysql" else "ON CONFLICT (id) DO UPDATE SET"

    async def write(seed):
        session, chance = database.session(), random.Random(seed)
        for n in range(1, 61):
            id = seed * 10 + chance.randrange(4)
            await session.execute(
                f"INSERT INTO jobs (id, n) VALUES ({id}, {n}) {or_else} n = {n}, state = 'new'"
            )
            last[id] = n
            await asyncio.sleep(chance.random() / 200)

    async with polling.running():
        await asyncio.gather(*map(write, (1, 2, 3)))
        if method != "triggers":  # without row versions, a stop while a lock is in the way repeats the page
            await eventually(lambda: waiting(database), [])
    sent = [(event["after"]["id"], event["after"]["n"]) for event in await polling.once()]
    assert dict(sent) == last
    assert len(set(sent)) == len(sent)
    assert len(sent) == 181 if method == "triggers" else not await waiting(database)


@pytest.mark.parametrize("method", ["drain", "triggers"])
async def test_kills_at_each_stage_of_a_backlog_repeat_nothing(postgres, each_project, tmp_path, method):
    project = each_project
    polling = await queue(postgres, tmp_path, method, rows=1)
    pollers = {"p": {"connection": "shop", "topic": project.name, **polling.settings}}
    project.configure(connections={"shop": postgres.url}, pollers=pollers)
    for stage, first in zip(STAGES, range(2, 2002, 500), strict=True):
        await postgres.execute(f"INSERT INTO jobs (id) SELECT generate_series({first}, {first + 499})")
        await project.run_until_killed("poll", "--once", at=stage)
    await project.run("poll", "--once")
    assert counted(await project.tail(project.name)) == dict.fromkeys(range(1, 2002), 1)
    assert await ids_in(postgres, "done") == (list(range(1, 2002)) if method == "drain" else [])


async def test_a_row_of_two_megabytes_stays_out_of_kafka_and_in_the_source(postgres, kafka_project, tmp_path):
    project = kafka_project
    polling = await queue(postgres, tmp_path, "drain")
    await postgres.execute("ALTER TABLE jobs ALTER state TYPE text")
    await postgres.execute("UPDATE jobs SET state = repeat('x', 2000000) WHERE id = 2")
    pollers = {"p": {"connection": "shop", "topic": project.name, **polling.settings}}
    project.configure(connections={"shop": postgres.url}, pollers=pollers)
    await project.run("poll", "--once", status=None)
    assert counted(await project.tail(project.name)) == {1: 1, 3: 1}
    assert [letter["key"] for letter in await project.tail(f"{project.name}.dead-letters")] == ['{"id":2}']
    assert await ids_in(postgres) == [2]


async def test_a_stored_queue_is_taken_up(sqlite, tmp_path):
    """Three changes are in the log but not yet deleted, and a fourth is not yet sent."""
    shutil.copytree(SAMPLE, tmp_path / "log")
    await sqlite.execute((SAMPLE / "source.sql").read_text())
    polling = Polling(tmp_path, sqlite.url, table="jobs", detect="triggers")
    assert short(await polling.new_events()) == ["r1", "r2", "r3"]
    assert [(event["op"], event["source"]["sequence"]) for event in await polling.once()] == [("u", 4)]


def test_a_newer_list_of_sent_rows_is_refused():
    with pytest.raises(UserError, match="format version 2"):
        Receipts.from_bytes(b'{"format": 2, "value": []}', "It")
