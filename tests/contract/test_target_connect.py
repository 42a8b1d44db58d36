"""Pages of Kafka Connect's events are read a column at a time, and each event still meets its own fate."""

import json

import pytest

from streamer.core.apply.mould import Mould
from streamer.runtime.applying import pages
from tests.support.applying import Applying, tombstone

MARK = "__debezium_unavailable_value"
DECIMAL = "org.apache.kafka.connect.data.Decimal"


def schema(scale):
    fields = [
        {"field": "id", "type": "int32"},
        {"field": "price", "type": "bytes", "name": DECIMAL, "parameters": {"scale": str(scale)}},
        {"field": "note", "type": "string"},
    ]
    sides = [{"field": side, "type": "struct", "fields": fields} for side in ("before", "after")]
    return {"type": "struct", "fields": [*sides, {"field": "op", "type": "string"}]}


def record(op, id, price="Bdw=", note="n", scale=2):
    """The price is 1500, before its scale."""
    side = "before" if op == "d" else "after"
    value = {"op": op, "before": None, "after": None, "source": {"table": "items"}}
    value[side] = {"id": id, "price": price, "note": note}
    if scale is not None:
        value = {"schema": schema(scale), "payload": value}
    return tombstone(id)[0], json.dumps(value, separators=(",", ":")).encode()


@pytest.fixture(params=[1, 100], ids=["singly", "paged"])
async def applying(tmp_path, target, request, monkeypatch):
    """Only the pages after the first can meet a mould."""
    monkeypatch.setattr(pages, "_MOST_RECORDS", request.param)
    await target.execute("CREATE TABLE items (id integer PRIMARY KEY, price numeric(8, 2), note varchar(40))")
    return Applying(tmp_path, target, decode={"decimals": "base64"})


@pytest.mark.parametrize("scale", [2, None])
async def test_a_misfit_an_unchanged_value_and_a_delete_concern_only_their_own_rows(applying, scale):
    await applying.send(*(record("c", id, note="old", scale=scale) for id in range(1, 5)))
    await applying.once(
        record("u", 1, "AGQ=", MARK, scale),
        record("u", 2, "not base64", "new", scale),
        record("d", 3, scale=scale),
        tombstone(3),
        record("u", 4, None, "new", scale),
    )
    assert await applying.rows() == [(1, 1, "old"), (2, 15, "old"), (4, None, "new")]
    assert [(one.offset, one.row_key) for one in await applying.kept()] == [(5, "[2]")]


async def test_each_event_is_read_by_its_own_schema(applying):
    await applying.once(record("c", 1), record("c", 2, scale=1), record("c", 3))
    assert await applying.rows() == [(1, 15, "n"), (2, 150, "n"), (3, 15, "n")]


@pytest.mark.parametrize(("ending", "ids"), [(b"]", [1]), (b"}}", [1]), (b',"more":{}}', [1, 2])])
async def test_a_wrapper_is_read_to_its_end(applying, ending, ids):
    key, value = record("c", 2)
    await applying.once(record("c", 1), (key, value[:-1] + ending))
    assert ([id for id, *_ in await applying.rows()], len(await applying.kept())) == (ids, 2 - len(ids))


async def test_a_mould_takes_wrapped_events(tmp_path, postgres, monkeypatch):
    made, changes = [], Mould.changes
    monkeypatch.setattr(Mould, "changes", lambda *given: made.append(changes(*given)) or made[-1])
    monkeypatch.setattr(pages, "_MOST_RECORDS", 1)
    await Applying(tmp_path, postgres).once(record("c", 1), record("c", 2))
    assert [change.values for page in made for change in page] == [(2, "15.00", "n")]


async def test_a_double_takes_only_the_numbers_that_it_gives_back(tmp_path, target):
    await target.execute("CREATE TABLE items (id integer PRIMARY KEY, x double precision)")
    applying = Applying(tmp_path, target)
    template = b'{"op":"c","after":{"id":%d,"x":%b},"source":{"table":"items"}}'
    await applying.once((None, template % (1, b"0.1")), (None, template % (2, b"0.1234567890123456789012")))
    assert (await applying.rows(), await applying.exceptions()) == ([(1, 0.1)], [(1, "data_error", "open")])
