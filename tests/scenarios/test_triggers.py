"""`detect: triggers` and its command, on every engine."""

import pytest

from streamer.core.errors import TableError, UserError
from tests.support.polling import Polling, plans, short
from tests.support.queues import ids_in, install, limit_records, records


@pytest.fixture
async def polling(database, tmp_path):
    await database.execute(
        "CREATE TABLE jobs (id integer PRIMARY KEY, note text); INSERT INTO jobs VALUES (1, 'a')"
    )
    return Polling(tmp_path, database.url, table="jobs", detect="triggers")


async def change_table(polling):
    async with polling.poller() as poller:
        [plan] = await plans(poller)
    return plan.queue.capture.name


async def test_every_change_arrives_in_order_with_its_old_row(database, polling):
    await install(polling)
    await database.execute(
        "INSERT INTO jobs VALUES (2, 'b');"
        "UPDATE jobs SET note = NULL WHERE id = 1; DELETE FROM jobs WHERE id = 2;"
        "UPDATE jobs SET id = 3; INSERT INTO jobs VALUES (2, '')"
    )
    events = await polling.once()
    assert [event and (event["op"], event["before"], event["after"]) for event in events] == [
        ("r", None, {"id": 1, "note": "a"}),
        ("c", None, {"id": 2, "note": "b"}),
        ("u", {"id": 1, "note": "a"}, {"id": 1, "note": None}),
        ("d", {"id": 2, "note": "b"}, None),
        None,
        ("d", {"id": 1, "note": None}, None),
        None,
        ("c", None, {"id": 3, "note": None}),
        ("c", None, {"id": 2, "note": ""}),
    ]
    assert [event["source"]["sequence"] for event in events if event] == list(range(1, 8))
    assert {event["source"]["table"] for event in events if event} == {"jobs"}
    assert (await polling.ids(), await ids_in(database, await change_table(polling))) == ([], [])


@pytest.mark.parametrize("format", ["flat", "connect"])
async def test_other_formats_keep_the_order_of_mixed_changes(database, polling, format):
    polling.settings |= {"format": format, "start": "now"}
    await install(polling)
    await database.execute(
        "INSERT INTO jobs VALUES (2, 'b'); DELETE FROM jobs WHERE id = 2; INSERT INTO jobs VALUES (2, 'c')"
    )
    events = await polling.once()
    if format == "flat":
        assert events == [{"id": 2, "note": "b"}, None, {"id": 2, "note": "c"}]
    else:
        payloads = [event and event["payload"] for event in events]
        assert [one and (one["op"], one["source"]["sequence"]) for one in payloads] == [
            ("c", 1),
            ("d", 2),
            None,
            ("c", 3),
        ]


async def test_masks_hide_old_rows_too(database, polling):
    polling.settings["mask"] = {"note": "redact"}
    await install(polling)
    await database.execute("UPDATE jobs SET note = 'secret'")
    event = (await polling.once())[-1]
    assert event["before"] == event["after"] == {"id": 1, "note": "***"}


async def test_a_row_enters_and_leaves_where(database, polling):
    polling.settings["where"] = "jobs.note LIKE 'in%'"
    await install(polling)
    for note in ("in", "inside", "out", "outside"):
        await database.execute(f"UPDATE jobs SET note = '{note}'")
    await database.execute("DELETE FROM jobs; INSERT INTO jobs VALUES (2, 'in'), (3, NULL)")
    assert await polling.ids() == ["c1", "u1", "d1", "c2"]


async def test_reload_and_a_new_log_send_the_table_anew(database, polling, tmp_path):
    await install(polling)
    await polling.once()
    await database.execute("INSERT INTO jobs VALUES (2, 'b')")
    await polling.move("beginning")
    assert await polling.ids() == ["r2", "r1", "r2"]
    await database.execute("INSERT INTO jobs VALUES (3, 'c')")
    assert await polling.ids() == ["c3"]
    await database.execute("UPDATE jobs SET note = '' WHERE id = 3")
    await polling.move("now")
    assert await polling.ids() == ["u3"]

    (tmp_path / "other").mkdir()
    assert await Polling(tmp_path / "other", database.url, **polling.settings).ids() == ["r1", "r2", "r3"]


async def test_a_new_column_reaches_every_row(database, polling):
    await install(polling)
    await polling.once()
    await database.execute("UPDATE jobs SET note = 'b'; ALTER TABLE jobs ADD size integer DEFAULT 5")
    if database.engine != "postgres":
        with pytest.raises(TableError, match="streamer triggers install p"):
            await polling.once()
        await install(polling)
    assert (await polling.once())[-1]["after"] == {"id": 1, "note": "b", "size": 5}
    await database.execute("UPDATE jobs SET size = 6")
    [event] = await polling.once()
    assert (event["op"], event["before"]["size"], event["after"]["size"]) == ("u", 5, 6)


async def test_an_oversized_change_stays_and_stops_nothing(database, polling, monkeypatch):
    await install(polling)
    await database.execute(
        f"INSERT INTO jobs VALUES (2, '{limit_records(monkeypatch)}'); INSERT INTO jobs VALUES (3, '')"
    )
    assert (await polling.ids(), await polling.ids()) == (["r1", "c3"], [])
    assert len(await records(polling, "test.dead-letters")) == 1
    assert len(await ids_in(database, await change_table(polling))) == 1


async def test_an_oversized_change_that_comes_to_fit_undoes_no_later_one(database, polling, monkeypatch):
    long = limit_records(monkeypatch)
    await database.execute("ALTER TABLE jobs ADD size integer")
    await install(polling)
    await database.execute(
        f"INSERT INTO jobs VALUES (2, '{long}', 1), (3, '{long}', 1);"
        f"UPDATE jobs SET note = '' WHERE id > 1; UPDATE jobs SET size = 2; DELETE FROM jobs WHERE id = 3"
    )
    events = await polling.once()
    polling.settings["exclude"] = "note"
    copy = {}
    for event in filter(None, events + await polling.once()):
        copy[(event["after"] or event["before"])["id"]] = event["after"] and event["after"]["size"]
    assert copy == {1: 2, 2: 2, 3: None}
    assert await ids_in(database, await change_table(polling)) == []


async def test_a_newer_change_table_is_left_untouched(database, polling):
    await install(polling)
    changes = await change_table(polling)
    await database.execute(f"UPDATE {changes} SET format = 2")
    with pytest.raises(UserError, match="format version 2"):
        await polling.once()
    assert len(await ids_in(database, changes)) == 2


async def test_a_rebuilt_table_is_noticed(database, polling):
    await install(polling)
    await database.execute("DROP TABLE jobs; CREATE TABLE jobs (id integer PRIMARY KEY, note text)")
    with pytest.raises(TableError, match="were dropped"):
        await polling.once()


async def test_sqlite_replace_is_an_update_and_ignore_is_nothing(sqlite, tmp_path):
    await sqlite.execute(
        "CREATE TABLE jobs (id integer PRIMARY KEY, note); INSERT INTO jobs VALUES (1, '01')"
    )
    polling = Polling(tmp_path, sqlite.url, table="jobs", detect="triggers", start="now")
    await install(polling)
    await sqlite.execute(
        "INSERT OR IGNORE INTO jobs VALUES (1, 'x'); INSERT INTO jobs (note) VALUES ('b');"
        "REPLACE INTO jobs VALUES (1, 2.5);"
        "INSERT INTO jobs VALUES (2, 'c') ON CONFLICT DO UPDATE SET note = 'd'"
    )
    events = await polling.once()
    assert short(events) == ["c2", "u1", "u2"]
    assert (events[1]["before"]["note"], events[1]["after"]["note"]) == ("01", 2.5)


async def test_postgres_values_are_those_of_a_plain_read_even_across_a_dropped_column(postgres, tmp_path):
    await postgres.execute(
        "CREATE TABLE jobs (id int PRIMARY KEY, gone text, t text, j jsonb, a int[], f float8, d date, "
        "z timestamptz, i interval, b bytea, n numeric)"
    )
    polling = Polling(tmp_path, postgres.url, table="jobs", detect="triggers")
    await install(polling)
    values = r"""'(x, "y")', 'a,"b"\ ()', 'null', '[0:1]={1,NULL}', 0.1::float8 + 0.2, '2026-02-01', now(),
                 '-1 day -02:00', '\x00ff', 1.50"""
    await postgres.execute(
        "SET DateStyle = 'SQL, DMY'; SET extra_float_digits = -3; SET IntervalStyle = sql_standard;"
        f"INSERT INTO jobs VALUES (1, {values}); INSERT INTO jobs (id, t) VALUES (2, '');"
        f"ALTER TABLE jobs DROP gone;"
        f"INSERT INTO jobs SELECT 3, t, j, a, f, d, z, i, b, n FROM jobs WHERE id = 1"
    )
    (tmp_path / "plain").mkdir()
    plain = await Polling(tmp_path / "plain", postgres.url, table="jobs", detect="diff").once()
    assert [event["after"] for event in await polling.once()] == [event["after"] for event in plain]

    await postgres.execute("TRUNCATE jobs")
    assert await polling.ids() == ["d1", "d2", "d3"]


async def test_the_owner_installs_what_a_plain_role_prints(postgres, project):
    role = postgres.url.rpartition("/")[2]
    await postgres.execute(f"CREATE TABLE jobs (id int PRIMARY KEY); GRANT INSERT ON jobs TO {role}")
    pollers = {"p": {"connection": "shop", "table": "jobs", "detect": "triggers"}}
    project.configure(connections={"shop": postgres.reader_url}, pollers=pollers)
    assert "table's owner" in (await project.run("triggers", "install", "p", status=1)).stderr

    await postgres.execute((await project.run("triggers", "print", "p")).stdout)
    await postgres.execute(f"SET ROLE {role}; INSERT INTO jobs VALUES (1); RESET ROLE")
    await project.run("poll", "--once")
    assert short(await project.tail("p")) == ["c1"]


async def test_remove_keeps_unsent_changes_unless_forced(database, polling, project):
    with pytest.raises(TableError, match="not installed"):
        await polling.once()
    project.configure(
        connections={"shop": database.url}, pollers={"p": {"connection": "shop", **polling.settings}}
    )
    [table] = (await project.run("triggers", "install", "p", "--json")).json["tables"]
    assert "1 recorded changes" in (await project.run("triggers", "remove", "p", status=1)).stderr
    assert len(await ids_in(database, table["change_table"])) == 2

    await project.run("triggers", "remove", "p", "--force")
    await database.execute("INSERT INTO jobs VALUES (2, 'b')")
    assert [finding.level for finding in await polling.check()] == ["error"]
