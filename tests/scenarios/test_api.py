"""The Python API, and the published schemas against real events and configs."""

import asyncio
import json
import signal
from contextlib import aclosing

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

import streamer
from schemas.generate import schemas
from streamer.runtime.waiting import background
from tests.servers.base import REPOSITORY

SCHEMAS = REPOSITORY / "schemas"


def validator(name):
    return Draft202012Validator(json.loads((SCHEMAS / f"{name}.schema.json").read_text()))


def test_the_schemas_are_current():
    stale = [name for name, text in schemas().items() if (SCHEMAS / name).read_text() != text]
    assert not stale, "Run `python schemas/generate.py`"


def test_the_config_schema_takes_the_shipped_config_and_refuses_a_misspelled_key():
    shipped = YAML(typ="safe").load(REPOSITORY / "deploy" / "base" / "streamer.yaml")
    validator("config").validate(shipped)
    assert not validator("config").is_valid(shipped | {"polers": {}})


async def test_every_kind_of_event_fits_the_schema(project, database):
    project.configure(
        connections={"shop": database.url},
        pollers={"items": {"connection": "shop", "table": "items", "detect": "diff"}},
    )
    config = project.folder / "streamer.yaml"
    for change in (
        "CREATE TABLE items (id int PRIMARY KEY, name text); INSERT INTO items VALUES (1, 'a'), (2, 'b')",
        "INSERT INTO items VALUES (3, NULL); UPDATE items SET name = 'z' WHERE id = 1;"
        "DELETE FROM items WHERE id = 2",
    ):
        await database.execute(change)
        await streamer.run(config, once=True)

    values = [event.value async for event in streamer.events("items", config, once=True)]

    assert {value and value["op"] for value in values} == {"r", "c", "u", "d", None}
    for value in values:
        validator("event").validate(value)
    assert not validator("event").is_valid(values[0] | {"after": None})


async def test_a_config_runs_inside_the_callers_loop_until_told_to_stop(each_project, sqlite):
    project, stop, handler = each_project, asyncio.Event(), signal.getsignal(signal.SIGTERM)
    await sqlite.execute("CREATE TABLE items (id integer PRIMARY KEY); INSERT INTO items VALUES (1)")
    project.configure(
        connections={"shop": sqlite.url},
        pollers={project.name: {"connection": "shop", "table": "items", "every": "20ms"}},
    )
    config, before = project.folder / "streamer.yaml", asyncio.all_tasks()

    async with (
        background(streamer.run(config, stop=stop)) as running,
        aclosing(streamer.events(project.name, config)) as events,
    ):
        assert (await anext(events)).key == {"id": 1}
        await sqlite.execute("INSERT INTO items VALUES (2)")
        assert (await anext(events)).value["after"] == {"id": 2}
        stop.set()
        [report] = await running

    assert (report.state, report.counts["events"]) == ("finished", 2)
    assert (asyncio.all_tasks(), signal.getsignal(signal.SIGTERM)) == (before, handler)


async def test_a_fault_is_raised_to_the_caller(tmp_path):
    with pytest.raises(streamer.StreamerError, match="There is no"):
        await streamer.run(tmp_path / "streamer.yaml")
