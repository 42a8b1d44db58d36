"""Any page gives the same rows, exceptions and counts as its events do one by one."""

import os
import random
from contextlib import suppress

import pytest

from streamer.core.apply.mould import Mould
from streamer.core.errors import UserError
from streamer.core.schema import Column, Kind, TableSchema
from streamer.runtime.applying import pages
from streamer.runtime.task import Run
from tests.support.applying import Applying, event, tombstone

CASES = int(os.environ.get("STREAMER_TEST_CASES", 4))
SHAPES = {
    "plain": "a varchar(3), b integer, at date",
    "required": "a varchar(3) NOT NULL, b integer DEFAULT 9, at date",
    "checked": "a varchar(3), b integer, at date, CHECK (b <> 3 OR a <> 'x')",
    "unique": "a varchar(3), b integer UNIQUE, at date",
    "watched": "a varchar(3), b integer, at date",
}
COLUMNS = (
    Column("id", Kind.INTEGER, "integer", size=32),
    Column("a", Kind.TEXT, "text"),
    Column("b", Kind.INTEGER, "integer", size=32),
    Column("at", Kind.DATE, "date"),
)
SENT = TableSchema("postgresql", "shop", None, "items", COLUMNS, ("id",))
# Each write is appended to the table `seen`, so the order of all writes is compared too.
TRIGGERS = {
    "postgres": """CREATE FUNCTION {0}() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN UPDATE seen SET story = story || NEW.id || '/' || coalesce(NEW.b, 0) || ' ';
        RETURN NEW; END $$;
        CREATE TRIGGER {0} AFTER INSERT OR UPDATE ON {0} FOR EACH ROW EXECUTE FUNCTION {0}()""",
    "mysql": """CREATE TRIGGER {0}_u AFTER UPDATE ON {0} FOR EACH ROW
        UPDATE seen SET story = story || NEW.id || '/' || coalesce(NEW.b, 0) || ' ' """,
    "sqlite": """CREATE TRIGGER {0}_u AFTER UPDATE ON {0} BEGIN
        UPDATE seen SET story = story || NEW.id || '/' || coalesce(NEW.b, 0) || ' '; END""",
}


def random_records(chance, keys, is_tidy):
    """Tidy events have a schema and every field, as a poller's do."""
    id = chance.randrange(keys)
    values = {
        "a": chance.choices(["x", "y", None, "long"], [12, 12, 1, 1])[0],
        "b": chance.choice([None, *range(keys + 3)]),
        "at": chance.choices(["2026-01-01", "2026-02-30"], [20, 1])[0],
    }
    row = {"id": id} | {name: value for name, value in values.items() if is_tidy or chance.random() < 0.8}
    op = chance.choices(["r", "c", "u", "d", "move", "tombstone"], [3, 3, 4, 2, 1, 0.3])[0]
    source = {"schema_id": f"test:{SENT.digest()}"} if is_tidy else {}
    if op == "tombstone":
        return [tombstone(id)]
    if op == "move":
        return [event("u", row, before={"id": chance.randrange(keys)}, **source)]
    ending = [tombstone(id)] if op == "d" and chance.random() < 0.7 else []
    return [event(op, row, before={"id": id} if op == "u" else None, **source), *ending]


def random_settings(chance):
    def escalation(*actions):
        return chance.choice([None, None, {"after": chance.randint(1, 12), "action": chance.choice(actions)}])

    return {
        "constraint_wait": "0s",
        "conflicts": {
            "insert_exists": chance.choice(["ignore", "log", "update", "update"]),
            "update_missing": chance.choice(["ignore", "log", "insert", "insert"]),
            "delete_missing": chance.choice(["ignore", "log"]),
            "escalate": escalation("log", "log", "suspend", "stop"),
        },
        "data_errors": {"other": chance.choice(["ignore", "log"]), "escalate": escalation("log", "suspend")},
    }


async def outcome(applying, name, shape):
    target = applying.database
    await target.execute(f"CREATE TABLE {name} (id integer PRIMARY KEY, {SHAPES[shape]})")
    await target.execute("UPDATE seen SET story = ''")
    if shape == "watched":
        await target.execute(TRIGGERS[target.engine].format(name))
    applying.name, applying.settings["tables"] = name, {"items": {"name": name}}
    async with applying.applier() as applier:
        with suppress(UserError):
            await applier.run(Run(once=True))
        [offsets] = (await applier.show_position())["partitions"]
    tallies = f"SELECT conflicts, data_errors, halted IS NULL FROM streamer_tables WHERE applier = '{name}'"
    return {
        "rows": await applying.rows(name),
        "exceptions": [
            (one.offset, one.fault, one.status, one.row_keys, one.overwritten, one.superseded_half)
            for one in await applying.kept()
        ],
        "counts": +applier.report.counts,
        "tallies": sorted(await target.rows(tallies)),
        "offsets": offsets,
        "writes": await target.value("SELECT story FROM seen"),
    }


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_page_equals_its_events_one_by_one(tmp_path, target, shape, monkeypatch):
    await target.execute("CREATE TABLE seen (story text); INSERT INTO seen VALUES ('')")
    for case in range(CASES):
        chance = random.Random(f"{shape} {case}")
        applying = Applying(tmp_path / str(case), target, **random_settings(chance))
        keys, is_tidy = chance.choice([2, 5, 12]), case % 2
        records = [record for _ in range(30) for record in random_records(chance, keys, is_tidy)]
        await applying.send(event("d", {"id": 0}), *records, schemas=[SENT])
        monkeypatch.setattr(pages, "_MOST_RECORDS", 8 if is_tidy else 100)
        as_a_page = await outcome(applying, f"page_{case}", shape)
        with monkeypatch.context() as patch:
            patch.setattr(pages, "_MOST_RECORDS", 1)
            patch.setattr(Mould, "changes", lambda *_: None)
            assert as_a_page == await outcome(applying, f"singly_{case}", shape), case
        assert as_a_page["offsets"]["offset"] or as_a_page["tallies"]
