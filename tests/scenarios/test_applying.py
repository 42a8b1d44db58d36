"""A person works through a target's exceptions and suspensions on the command line."""

from pathlib import Path

from tests.support.applying import Applying, c, u
from tests.support.waiting import eventually

SAMPLE = Path(__file__).parents[1] / "samples" / "target_ledger_1.sql"


async def test_exceptions_are_listed_shown_replayed_and_discarded(project, sqlite, postgres):
    await sqlite.execute(
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, code TEXT);"
        "INSERT INTO orders VALUES (1, 'ok'), (2, 'too long'), (3, 'far too long')"
    )
    await postgres.execute("CREATE TABLE orders (id int PRIMARY KEY, code varchar(2))")
    project.configure(
        connections={"shop": sqlite.url, "copy": postgres.url},
        pollers={"orders": {"connection": "shop", "table": "orders", "detect": "increasing", "column": "id"}},
        appliers={"copy": {"connection": "copy", "topics": ["orders"]}},
    )
    assert "3 events, 2 exceptions" in (await project.run("run", "--once", status=1)).stdout

    first, second = (await project.run("exceptions", "list", "--json")).json["exceptions"]
    assert (first["class"], first["sqlstate"], first["key"]) == ("truncation", "22001", "[2]")
    assert '"code":"too long"' in (await project.run("exceptions", "show", first["id"])).stdout

    await postgres.execute("ALTER TABLE orders ALTER code TYPE varchar(8)")
    replayed = await project.run("exceptions", "replay", "--all", "--json", status=1)
    assert (replayed.json["replayed"], replayed.json["open"]) == (1, 1)
    assert (
        "no exception 99" in (await project.run("exceptions", "discard", second["id"], 99, status=1)).stderr
    )
    await project.run("exceptions", "discard", second["id"])
    assert await postgres.column("SELECT status FROM streamer_exceptions ORDER BY id") == [
        "replayed",
        "discarded",
    ]
    assert await postgres.column("SELECT code FROM orders ORDER BY id") == ["ok", "too long"]


async def test_resume_wakes_a_stopped_applier_in_a_running_process(project, new_database):
    shop, copy = await new_database("sqlite"), await new_database("sqlite")
    for database, code in ((shop, "new"), (copy, "in the way")):
        await database.execute(
            f"CREATE TABLE t (id INTEGER PRIMARY KEY, code); INSERT INTO t VALUES (1, '{code}')"
        )
    project.configure(
        connections={"shop": shop.url, "copy": copy.url},
        pollers={"t": {"connection": "shop", "table": "t", "detect": "increasing", "column": "id"}},
        appliers={"copy": {"connection": "copy", "topics": ["t"], "conflicts": {"insert_exists": "stop"}}},
    )
    service = project.start("run")
    await service.prints("streamer resume copy")
    await copy.execute("DELETE FROM t")
    assert (await project.run("resume", "copy", "--json")).json["was_stopped"]
    await eventually(lambda: copy.column("SELECT code FROM t"), ["new"])
    await service.stop()


SAMPLE_EVENTS = (u(1, n=1), c(2, up=9), c(1, "held"), c(3))


async def test_the_stored_sample_of_our_tables_is_taken_up(tmp_path, sqlite):
    """It was written from SAMPLE_EVENTS, which left an exception, a parked event and a suspended table."""
    await sqlite.execute(SAMPLE.read_text())
    applying = Applying(tmp_path, sqlite, constraint_wait="36500d")
    await applying.send(*SAMPLE_EVENTS)
    standing = await applying.standing()
    assert (standing["open_exceptions"], standing["parked"], standing["suspended_tables"]) == (1, 1, ["held"])

    await sqlite.execute("INSERT INTO items (id) VALUES (1), (9); CREATE UNIQUE INDEX its_key ON held (id)")
    await applying.resume()
    assert (await applying.once()).counts["events"] == 1
    assert await applying.replay() == ["replayed"]
    assert await applying.rows() == [(1, 1, None), (2, None, 9), (3, None, None), (9, None, None)]
