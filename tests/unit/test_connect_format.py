from decimal import Decimal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.core.connect import Connect
from streamer.core.events import Change, Origin
from streamer.core.inbound.debezium import Converter
from streamer.core.rows import Rows
from streamer.core.schema import Column, Kind, TableSchema

ID = Column("id", Kind.INTEGER, "integer", size=32)
PRICE = Column("x", Kind.DECIMAL, "numeric(90,2)", size=90, scale=2)


def connect(column, key=("id",)):
    return Connect(
        Origin("test", "orders", TableSchema("postgresql", "shop", "public", "t", (ID, column), key))
    )


def events_of(column, values):
    rows = Rows.of(["id", "x"], list(enumerate(values)))
    events = connect(column).encode(Change("r", rows), 7, 0)
    return [msgspec.json.Decoder(float_hook=Decimal).decode(value) for value in events.values]


def read_back(event):
    return Converter(msgspec.json.encode(event["schema"]), {}, None, None).row(event["payload"]["after"])["x"]


def type_of(event):
    return event["schema"]["fields"][1]["fields"][1]["type"]


@given(st.integers(-(10**80), 10**80))
def test_decimals_survive_the_round_trip(cents):
    text = f"{'-' * (cents < 0)}{abs(cents) // 100}.{abs(cents) % 100:02}"
    for column in (PRICE, Column("x", Kind.DECIMAL, "numeric")):
        assert read_back(events_of(column, [text])[0]) == text


@pytest.mark.parametrize(
    ("column", "fit", "connect_type", "unfit"),
    [
        (PRICE, "19.90", "bytes", "NaN"),
        (Column("x", Kind.DECIMAL, "numeric"), "1.5", "struct", "Infinity"),
        (Column("x", Kind.FLOAT, "real", size=32), 2, "float", "NaN"),
        (Column("x", Kind.INTEGER, "INT", size=64), 2**63 - 1, "int64", "stored as text"),
        (Column("x", Kind.DATE, "date"), "2023-03-23", "int32", "0044-03-15 BC"),
        (Column("x", Kind.TIME, "time"), "10:13:23.5", "int64", "-838:59:59"),
        (Column("x", Kind.TIMESTAMP, "timestamp"), "2026-01-01T00:00:00", "int64", "infinity"),
        (
            Column("x", Kind.TIMESTAMP, "timestamp"),
            "2026-01-01T00:00:00",
            "int64",
            "2026-01-01T00:00:00.3386171",
        ),
        (Column("x", Kind.INTEGER, "integer[]", array=True, size=32), [1, None], "array", "[0:0]={1}"),
    ],
)
def test_a_value_that_its_type_cannot_hold_is_sent_as_a_string(column, fit, connect_type, unfit):
    events = events_of(column, [fit, unfit, None, fit])
    assert [read_back(event) for event in events] == [fit, unfit, None, fit]
    assert [type_of(event) for event in events] == [connect_type, "string", connect_type, connect_type]
    assert [event["payload"]["source"]["sequence"] for event in events] == [7, 8, 9, 10]


def test_a_delete_carries_its_key_with_a_schema():
    events = connect(PRICE).encode(Change("d", None, Rows.of(["id"], [(3,)])), 1, 0)
    key, value = (msgspec.json.decode(part[0]) for part in (events.keys, events.values))
    assert key["payload"] == value["payload"]["before"] == {"id": 3}
    assert key["schema"]["fields"] == [{"type": "int32", "optional": False, "field": "id"}]
    assert value["schema"]["name"].endswith(".Envelope")


def test_a_keyless_row_has_no_key():
    assert connect(PRICE, key=()).encode(Change("c", Rows.of(["id", "x"], [(1, None)])), 1, 0).keys == [None]
