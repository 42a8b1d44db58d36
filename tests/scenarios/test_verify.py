"""`verify` names what differs and nothing else, and `--repair` mends it while everything runs."""

import asyncio
import json
import random
from contextlib import asynccontextmanager
from itertools import count

import pytest

from streamer import api
from streamer.core.errors import ConfigError
from streamer.runtime.polling.catching_up import running_reports
from streamer.runtime.waiting import background
from streamer.wiring import Deployment
from tests.support import debezium_types as every
from tests.support.waiting import eventually

ITEMS = """
CREATE TABLE items (id integer PRIMARY KEY, name text, price numeric(8,2), sold boolean, seen timestamp);
"""
DAMAGE = """
DELETE FROM items WHERE id = 2;
INSERT INTO items (id, name) VALUES (99, 'stray');
UPDATE items SET price = '1.01' WHERE id = 3;
"""
DAMAGED = [("missing", 2), ("changed", 3), ("extra", 99)]


def fill(ids, table="items"):
    rows = (f"({id}, 'item {id}', 19.90, {id % 2 == 0}, '2024-05-06 07:08:09')" for id in ids)
    return f"INSERT INTO {table} VALUES {', '.join(rows)};"


FIVE_ITEMS = ITEMS + fill(range(1, 6))


class Copying:
    """A poller and an applier in the test's own process."""

    def __init__(self, project, source, target, poller=(), applier=(), others=()):
        self.source, self.target = source, target
        self._config = project.folder / "streamer.yaml"
        self._names = project.name, "copy"
        poller = dict(poller) or {"table": "items", "detect": "diff"}
        pollers = {project.name: poller} | {
            f"{project.name}-{name}": one for name, one in dict(others).items()
        }
        project.configure(
            connections={"shop": source.url, "copy": target.url},
            pollers={name: {"connection": "shop", **one} for name, one in pollers.items()},
            appliers={"copy": {"connection": "copy", "topics": [f"{project.name}*"], **dict(applier)}},
        )

    async def once(self):
        return await api.run(self._config, once=True)

    @asynccontextmanager
    async def running(self):
        stop = asyncio.Event()
        async with background(api.run(self._config, stop=stop)) as running:
            await eventually(self._is_running)
            yield
            stop.set()
            await running

    async def _is_running(self):
        async with Deployment.load(self._config) as deployment:
            tasks = zip(("poller", "applier"), self._names, strict=True)
            return all([await running_reports(deployment.log, *task) for task in tasks])

    async def tables(self, repair=False):
        async with Deployment.load(self._config) as deployment:
            polled = await deployment.poller(self._names[0]).tables()
            return await deployment.verifier(*self._names, repair).verify(polled, 100)

    async def verify(self, repair=False):
        [table] = await self.tables(repair)
        return table

    async def differences(self):
        table = await self.verify()
        assert table.error is None
        return named(table)

    async def repair(self):
        """Return what was mended, which must be everything."""
        table = await self.verify(repair=True)
        assert table.is_right, table
        assert await self.differences() == []
        return named(table)


def named(table):
    return [(one.kind, *one.key.values()) for one in table.differences]


@pytest.fixture
async def copied(project, postgres, new_database):
    """`await copied(sql, poller, applier)` makes the source and a copy of it."""

    async def copy(sql=FIVE_ITEMS, *settings, target_sql="SELECT 1", **others):
        target = await new_database("postgres")
        await postgres.execute(sql)
        await target.execute(target_sql)
        copying = Copying(project, postgres, target, *settings, **others)
        await copying.once()
        return copying

    return copy


async def test_a_loss_an_extra_row_and_a_changed_value_are_named_and_mended(project, database, target):
    await database.execute(FIVE_ITEMS)
    copying = Copying(project, database, target)
    await copying.once()
    assert await copying.differences() == []
    await target.execute(DAMAGE)
    table = await copying.verify()
    assert (named(table), table.differences[1].columns) == (DAMAGED, ("price",))
    assert await copying.repair() == DAMAGED
    assert await target.column("SELECT name FROM items ORDER BY id") == [f"item {id}" for id in range(1, 6)]


async def test_the_command_prints_the_keys_and_exits_by_what_is_left(project, copied):
    copying = await copied()
    command = ("verify", project.name, "copy")
    await copying.target.execute(DAMAGE)
    text = (await project.run(*command, "--limit", "2", status=1)).stdout
    assert "1 missing, 1 extra, 1 changed\n  missing id=2\n  changed id=3 (price)\n  and 1 more" in text
    result = json.loads((await project.run(*command, "--repair", "--json")).stdout)
    assert (result["equal"], result["tables"][0]["repaired"]) == (True, 3)
    assert "no differences" in (await project.run(*command)).stdout
    await project.run("verify", "copy", project.name, status=2)


@pytest.mark.parametrize("format", ["envelope", "flat", "connect"])
async def test_every_type_survives_each_format_and_a_repair(project, postgres, target, format):
    second = every.PLAIN if target.engine == "mysql" else every.EXTREME  # MySQL has no NaN or infinity
    rows = every.insert("every", 1, every.PLAIN) + every.insert("every", 2, second)
    await postgres.execute(every.PREREQUISITES + every.create("every") + rows)
    if target.engine == "postgres":
        await target.execute(every.PREREQUISITES + every.create("every"))
    copying = Copying(project, postgres, target, {"table": "every", "detect": "diff", "format": format})
    await copying.once()
    await postgres.execute(
        "INSERT INTO every (id) VALUES (3), (4); UPDATE every SET text = 'new' WHERE id = 1"
    )
    await copying.once()
    await postgres.execute("DELETE FROM every WHERE id = 4")
    await copying.once()
    assert await copying.differences() == []
    if target.engine == "postgres":
        assert await every.texts(target, "every") == await every.texts(postgres, "every")
    await target.execute("DELETE FROM every")
    assert await copying.repair() == [("missing", 1), ("missing", 2), ("missing", 3)]


async def test_a_change_in_any_column_of_any_type_is_seen(copied):
    rows = every.insert("every", 1, every.PLAIN)
    table = every.PREREQUISITES + every.create("every")
    copying = await copied(table + rows, {"table": "every", "detect": "diff"}, target_sql=table)
    await copying.target.execute("DELETE FROM every;" + every.insert("every", 1, every.EXTREME))
    assert (await copying.verify()).differences[0].columns == tuple(every.TYPES)


async def test_keys_are_found_however_an_engine_spells_them(project, database, target):
    blob = {"postgres": "bytea", "sqlite": "blob", "mysql": "varbinary(9)"}[database.engine]
    await database.execute(
        f"CREATE TABLE items (at timestamp, code varchar(9), size numeric(4,2), raw {blob}, n integer,"
        " PRIMARY KEY (at, code, size, raw));"
    )
    raw = "'\\x00ff'" if database.engine == "postgres" else "x'00ff'"
    for n, code in enumerate(["a,b", 'q"\n', "é"]):
        await database.execute(
            f"INSERT INTO items VALUES ('2024-05-06 07:08:09', '{code}', 1.50, {raw}, {n})"
        )
    copying = Copying(project, database, target)
    await copying.once()
    await target.execute("UPDATE items SET code = 'other' WHERE n = 0; UPDATE items SET n = 7 WHERE n = 1")
    found = {(kind, code) for kind, _, code, *_ in await copying.repair()}
    assert found == {("missing", "a,b"), ("extra", "other"), ("changed", 'q"\n')}


async def test_the_source_is_read_through_the_pollers_settings(copied):
    poller = {"table": "items", "detect": "diff", "where": "id < 5", "deleted": "sold"}
    copying = await copied(
        ITEMS + fill(range(1, 8)),
        poller | {"exclude": ["seen"], "mask": {"name": "hash"}},
        {"tables": {"items": {"name": "goods"}}},
        target_sql='CREATE TABLE goods ("ID" bigint PRIMARY KEY, name text, price numeric(9,4), own text)',
    )
    assert await copying.differences() == []
    before = await copying.target.rows('SELECT * FROM goods ORDER BY "ID"')
    assert [row[0] for row in before] == [1, 3]
    await copying.target.execute("""DELETE FROM goods WHERE "ID" = 1; INSERT INTO goods VALUES (2), (7)""")
    assert await copying.repair() == [("missing", 1), ("extra", 2), ("extra", 7)]
    assert await copying.target.rows('SELECT * FROM goods ORDER BY "ID"') == before


async def test_a_query_is_compared_with_the_table_named_after_its_poller(project, copied):
    query = {"query": "SELECT id, upper(name) AS name FROM items", "key": ["id"], "detect": "diff"}
    copying = await copied(ITEMS + fill([1, 2]), query)
    await copying.target.execute(f"UPDATE {project.name} SET name = lower(name) WHERE id = 2")
    assert await copying.repair() == [("changed", 2)]


async def test_each_of_several_tables_has_its_own_findings(copied):
    sql = "".join(ITEMS.replace("items", name) for name in ("dropped", "empty", "items"))
    copying = await copied(sql + fill(range(1, 6)) + fill([1], "dropped"), {"tables": ["*"]})
    await copying.target.execute(DAMAGE + "DROP TABLE dropped")
    dropped, empty, items = await copying.tables()
    assert "no table dropped" in dropped.error
    assert empty.is_right
    assert named(items) == DAMAGED


async def test_a_repair_leaves_the_rows_of_another_source_in_a_shared_table(copied):
    copying = await copied(
        ITEMS + fill([1, 2]) + ITEMS.replace("items", "more") + fill([7], "more"),
        {},
        {"tables": {"items": {"name": "goods"}, "more": {"name": "goods"}}},
        others={"more": {"table": "more"}},
    )
    await copying.target.execute("DELETE FROM goods WHERE id = 2")
    assert await copying.repair() == [("missing", 2)]
    assert await copying.target.column("SELECT id FROM goods ORDER BY id") == [1, 2, 7]


async def test_a_repair_first_sends_what_a_stopped_poller_still_owes(copied):
    copying = await copied()
    await copying.source.execute(fill([6]))
    table = await copying.verify()
    assert named(table) == [("missing", 6)]
    assert "not polling" in table.notes[0]
    assert await copying.repair() == []
    await copying.once()
    assert await copying.target.rows("SELECT * FROM streamer_exceptions") == []


async def test_a_repair_says_what_the_target_refuses_and_supersedes_exceptions(copied):
    checked = ITEMS + "ALTER TABLE items ADD CONSTRAINT small CHECK (id < 5)"
    copying = await copied(target_sql=checked)
    await copying.target.execute("DELETE FROM items WHERE id = 1")
    refused, mended = (await copying.verify(repair=True)).differences
    assert (refused.key, refused.repaired, mended.key, mended.repaired) == ({"id": 5}, False, {"id": 1}, True)
    assert "small" in refused.reason
    await copying.target.execute("ALTER TABLE items DROP CONSTRAINT small")
    assert await copying.repair() == [("missing", 5)]
    assert await copying.target.column("SELECT status FROM streamer_exceptions") == ["superseded"]


async def test_a_value_that_the_target_alters_is_not_called_repaired(copied):
    copying = await copied(
        ITEMS + fill([1]),
        target_sql=ITEMS
        + """CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN NEW.name = upper(NEW.name); RETURN NEW; END';
             CREATE TRIGGER shout BEFORE INSERT OR UPDATE ON items FOR EACH ROW EXECUTE FUNCTION shout()""",
    )
    table = await copying.verify(repair=True)
    assert (table.changed, table.repaired, table.is_right) == (1, 0, False)


async def test_a_repair_puts_a_parent_in_before_its_child(copied):
    sql = """CREATE TABLE parent (id int PRIMARY KEY);
             CREATE TABLE child (id int PRIMARY KEY REFERENCES parent);"""
    rows = "INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1)"
    copying = await copied(sql + rows, {"tables": ["child", "parent"]}, target_sql=sql)
    await copying.target.execute("TRUNCATE parent, child")
    assert [table.repaired for table in await copying.tables(repair=True)] == [1, 1]


async def test_a_suspended_table_is_not_repaired(copied):
    copying = await copied(
        ITEMS + fill([1]), {}, {"conflicts": {"insert_exists": "suspend"}}, target_sql=ITEMS + fill([2])
    )
    await copying.source.execute(fill([2, 3]))
    table = await copying.verify(repair=True)
    assert (named(table), table.repaired) == ([("missing", 3)], 0)
    assert "halted" in table.notes[0]


async def test_a_key_that_the_other_side_cannot_hold_fails_the_table_and_repairs_nothing(
    project, postgres, sqlite
):
    await postgres.execute(ITEMS + fill([1]))
    await sqlite.execute(ITEMS.replace("id integer", "id text"))
    copying = Copying(project, postgres, sqlite)
    await copying.once()
    await sqlite.execute("INSERT INTO items (id) VALUES ('seven')")
    assert "seven" in (await copying.verify(repair=True)).error
    assert await sqlite.column("SELECT id FROM items ORDER BY id") == ["1", "seven"]


@pytest.mark.parametrize(
    "poller",
    [
        {"table": "items"},
        {"table": "items", "detect": "timestamp", "column": "seen"},
        {"query": "SELECT * FROM items WHERE id > %%EIO_LAST_POLL%%", "column": "id", "detect": "increasing"},
    ],
)
async def test_a_cursor_pollers_copy_is_compared_whole(project, copied, poller):
    copying = await copied(FIVE_ITEMS, poller, {"tables": {project.name: {"name": "items"}}})
    await copying.target.execute(DAMAGE)
    # Such a query may leave rows out, so a row that only the target has is no difference.
    assert await copying.repair() == DAMAGED[: 2 if "query" in poller else 3]


async def test_a_queue_is_refused(project, sqlite, postgres):
    await sqlite.execute(ITEMS)
    with pytest.raises(ConfigError, match="detect: drain"):
        await Copying(project, sqlite, postgres, {"table": "items", "detect": "drain"}).verify(repair=True)


async def churn(source, seed):
    """Rows come and go, flip between two values, and count up. Row 1 is always among them."""
    chance = random.Random(seed)
    for step in count(1):
        id = chance.randrange(10, 40)
        await source.execute(
            f"UPDATE items SET name = 'step {step}' WHERE id = 1;"
            + chance.choice(
                [
                    f"UPDATE items SET sold = NOT sold WHERE id = {id}",
                    f"DELETE FROM items WHERE id = {id}",
                    fill([id])[:-1] + " ON CONFLICT DO NOTHING",
                ]
            )
        )
        await asyncio.sleep(0.002)


async def test_rows_in_flight_are_no_differences_and_real_ones_are_mended_meanwhile(
    each_project, postgres, new_database
):
    # The embedded log goes with a SQLite target, so that two runs cover both logs and both targets.
    target = await new_database("postgres" if each_project.kafka else "sqlite")
    await postgres.execute(ITEMS + fill(range(1, 40)))
    lenient = {"conflicts": {"update_missing": "ignore"}}
    copying = Copying(each_project, postgres, target, {"table": "items", "detect": "diff"}, lenient)
    await copying.once()
    async with copying.running():
        async with background(churn(postgres.session(), seed=1)) as writer:
            assert await copying.differences() == []
            await target.execute(DAMAGE + "DELETE FROM items WHERE id = 1")
            table = await copying.verify(repair=True)
            assert not writer.done()
        assert (named(table), table.repaired) == ([("missing", 1), *DAMAGED], 4)
        table = await copying.verify()
    assert (table.found, table.in_flight) == (0, 0)
    assert await target.rows("SELECT * FROM streamer_exceptions") == []


async def test_a_table_with_no_key_leaves_the_others_to_be_compared(project, sqlite, new_database):
    copying = Copying(project, sqlite, await new_database("sqlite"), {"tables": ["*"]})
    await sqlite.execute(FIVE_ITEMS)
    await copying.once()
    await sqlite.execute("CREATE TABLE keyless (line text)")

    items, keyless = await copying.tables()

    assert (items.is_right, items.source_rows, "has no primary key" in keyless.error) == (True, 5, True)
