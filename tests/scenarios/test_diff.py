"""`diff`, sweeps and `auto`: a right copy of any keyed table from a SELECT grant."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.core.errors import TableError, UnavailableError
from streamer.detection import compare, memory
from streamer.detection.scratch import Scratch
from streamer.detection.view import View
from tests.support.database import PostgresDatabase
from tests.support.logs import closing
from tests.support.polling import Polling, short

TABLE = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c');"


async def test_a_diff_sends_inserts_updates_and_deletes_and_nothing_else(database, tmp_path):
    await database.execute(TABLE)
    polling = Polling(tmp_path, database.reader_url, table="t", detect="diff")
    assert [await polling.ids() for _ in range(2)] == [["r1", "r2", "r3"], []]

    await database.execute("UPDATE t SET v = NULL WHERE id = 1; UPDATE t SET id = 4 WHERE id = 2")
    events = await polling.once()

    assert sorted(short(events)) == ["c4", "d2", "u1"]
    assert [event["before"] for event in events if event and event["op"] != "c"] == [{"id": 1}, {"id": 2}]
    assert events[-1] is None
    assert await polling.ids() == []


@pytest.mark.parametrize(
    ("columns", "chosen"),
    [
        ("id int PRIMARY KEY, v text, updated_at timestamp DEFAULT '2026-01-01 10:00:01'", "timestamp"),
        ("id int PRIMARY KEY, v text, created_at timestamp", "increasing"),
        ("id int, v text, k varchar(9) DEFAULT 'k', PRIMARY KEY (k, id)", "diff"),
    ],
)
async def test_auto_finds_every_change_that_its_cursor_cannot_see(database, tmp_path, columns, chosen):
    await database.execute(f"CREATE TABLE t ({columns}); INSERT INTO t (id, v) VALUES (5, 'a'), (6, 'b')")
    polling = Polling(tmp_path, database.reader_url, table="t", lookback=0)
    assert [len(await polling.ids()) for _ in range(2)] == [2, 0]
    assert (await polling.standing())["detect"] == chosen

    await database.execute(
        "UPDATE t SET v = 'x' WHERE id = 5; DELETE FROM t WHERE id = 6; INSERT INTO t (id) VALUES (1)"
    )
    events = await polling.ids()

    assert sorted(event[1:] for event in events) == ["1", "5", "6"]
    assert "d6" in events
    assert await polling.ids() == []


async def test_a_deleted_row_that_comes_back_unchanged_is_sent(database, tmp_path):
    await database.execute(TABLE)
    polling = Polling(tmp_path, database.reader_url, table="t")
    await polling.once()

    await database.execute("DELETE FROM t WHERE id = 3")
    assert await polling.ids() == ["d3"]
    await database.execute("INSERT INTO t VALUES (3, 'c')")
    assert await polling.ids() == ["c3"]


async def test_a_running_sweep_finds_a_delete(database, tmp_path):
    await database.execute(TABLE)
    polling = Polling(
        tmp_path, database.reader_url, table="t", detect="increasing", column="id", sweep="50ms"
    )
    async with polling.running():
        await polling.arrivals(3)
        await database.execute("DELETE FROM t WHERE id = 2")
        assert await polling.arrivals(1) == ["d2"]


async def test_a_failed_or_short_read_never_becomes_deletes(database, tmp_path, monkeypatch):
    await database.execute(TABLE)
    polling = Polling(tmp_path, database.reader_url, table="t", detect="diff")
    await polling.once()
    pages = View.pages

    def first_row_only(error):
        async def read(view, *arguments, **options):
            async for rows in pages(view, *arguments, **options):
                yield rows.take([0])
            if error:
                raise error

        return read

    monkeypatch.setattr(View, "pages", first_row_only(UnavailableError("The connection broke.")))
    with pytest.raises(UnavailableError):
        await polling.once()
    monkeypatch.setattr(View, "pages", first_row_only(None))
    assert await polling.ids() == []


async def test_a_key_that_changes_only_its_case_ends_up_present(sqlite, tmp_path):
    await sqlite.execute("CREATE TABLE t (id text COLLATE NOCASE PRIMARY KEY); INSERT INTO t VALUES ('a')")
    polling = Polling(tmp_path, sqlite.url, table="t")
    await polling.once()

    await sqlite.execute("UPDATE t SET id = 'A'")

    assert (await polling.ids())[-2:] == ["da", "rA"]


async def test_a_null_in_a_sqlite_primary_key_is_named(sqlite, tmp_path):
    await sqlite.execute(
        "CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES (NULL), (NULL), ('null')"
    )
    polling = Polling(tmp_path, sqlite.url, table="t")
    with pytest.raises(TableError, match="is NULL in a row"):
        await polling.once()

    await sqlite.execute("DELETE FROM t WHERE id IS NULL")
    assert await polling.ids() == ["rnull"]


KEYS = st.tuples(st.integers(0, 3), st.sampled_from(["", "a", 'é"\\', "a\n"]))
STATES = st.lists(st.dictionaries(KEYS, st.integers(0, 2), max_size=12), min_size=2, max_size=5)


@settings(max_examples=10)
@given(states=STATES, detect=st.sampled_from(["diff", "increasing"]))
async def test_replaying_the_events_gives_the_table(server_address, tmp_path_factory, states, detect):
    cursor = {"column": "v", "sweep": "1h"} if detect == "increasing" else {}
    copy = {}
    async with PostgresDatabase.fresh(server_address("postgres")) as database:
        await database.execute("CREATE TABLE t (id int, k text, v int, PRIMARY KEY (k, id))")
        polling = Polling(tmp_path_factory.mktemp("log"), database.url, table="t", detect=detect, **cursor)
        for state in states:
            await database.execute("TRUNCATE t")
            for key, value in state.items():
                await database.execute("INSERT INTO t VALUES ($1, $2, $3)", *key, value)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(compare, "_STEP_ROWS", 5)
                patch.setattr(memory, "_SLACK_ENTRIES", 1)
                events = await polling.once()
            for event in filter(None, events):
                row = event["after"] or event["before"]
                assert event["op"] == "r" or ((row["id"], row["k"]) in copy) == (event["op"] != "c")
                copy[row["id"], row["k"]] = row.get("v")
                if event["op"] == "d":
                    del copy[row["id"], row["k"]]
            assert copy == state


async def test_tables_that_start_together_share_one_scratch_file():
    async with closing(Scratch()) as scratch:
        await asyncio.gather(*(scratch.run(f"CREATE TABLE {scratch.new_name()} (x)") for _ in range(4)))

        assert await scratch.run("SELECT count(*) FROM sqlite_master") == [(4,)]
