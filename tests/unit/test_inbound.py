from base64 import b64encode
from datetime import date, datetime, timedelta
from decimal import Decimal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.core.errors import DataError
from streamer.core.inbound.debezium import Converter, columns_of
from streamer.core.schema import Column, Kind

MARK = "__debezium_unavailable_value"
DECIMAL = "org.apache.kafka.connect.data.Decimal"


def schema_of(field):
    return msgspec.json.encode({"type": "struct", "fields": [{"field": "x", **field}]})


def logical(name, base="int64", **parameters):
    name = name if name.startswith("org.") else f"io.debezium.{name}"
    return {"type": base, "name": name, "parameters": parameters}


def read(field, value):
    return Converter(schema_of(field), {}, None, None).row({"x": value})["x"]


def guided(kind, native, value, decimals=None, timestamps=None):
    column = Column("x", kind, native, array=native.endswith("[]"))
    return Converter(None, {"x": column}, decimals, timestamps).row({"x": value})["x"]


@pytest.mark.parametrize(
    ("field", "sent", "expected"),
    [
        (logical("time.Date", "int32"), 19439, "2023-03-23"),
        (logical("time.Date", "int32"), -735160, "0044-03-15 BC"),
        (logical("time.Date", "int32"), 2932897, "10000-01-01"),
        (logical("time.Time", "int32"), 86_400_000, "24:00:00"),
        (logical("time.MicroTime"), -3020399000000, "-838:59:59"),
        (logical("time.NanoTime"), 1, "00:00:00.000000001"),
        (logical("time.Timestamp"), -1, "1969-12-31T23:59:59.999"),
        (logical("time.MicroTimestamp"), 1690366967048491, "2023-07-26T10:22:47.048491"),
        (logical("time.MicroTimestamp"), -9223372036832400000, "-infinity"),
        (logical("time.IsoTimestamp", "string"), "2023-07-26T10:22:47Z", "2023-07-26T10:22:47"),
        (logical("time.IsoDate", "string"), "-0043-03-15Z", "0044-03-15 BC"),
        (logical("time.ZonedTimestamp", "string"), "+10000-01-01T00:00:00Z", "10000-01-01T00:00:00Z"),
        (logical("time.MicroDuration"), 90061000001, "25:01:01.000001"),
        (logical("time.StructuredDate", "struct"), {"specialValue": "POSITIVE_INFINITY"}, "infinity"),
        (
            logical("time.StructuredZonedTime", "struct"),
            {"hour": 1, "minute": 2, "second": 3, "nanos": 4000, "offsetSeconds": -19800},
            "01:02:03.000004-05:30",
        ),
        (logical(DECIMAL, "bytes", scale="2"), "B8Y=", "19.90"),
        (logical(DECIMAL, "bytes", scale="2"), "/w==", "-0.01"),
        (logical(DECIMAL, "bytes", scale="-2"), "AQ==", "100"),
        (logical(DECIMAL, "bytes", scale="10"), Decimal("2418474.1033662776"), "2418474.1033662776"),
        (logical("data.VariableScaleDecimal", "struct"), {"scale": 1, "value": "Dw=="}, "1.5"),
        (logical("data.Bits", "bytes", length="12"), "BQE=", "000100000101"),
        (logical("data.geometry.Point", "struct"), {"x": Decimal("1.5"), "y": 2}, "(1.5,2)"),
        ({"type": "array", "items": logical("time.Date", "int32")}, [0, None], ["1970-01-01", None]),
        ({"type": "map"}, {"a": Decimal("0.10")}, '{"a":0.10}'),
        ({"type": "string", "name": "a.name.we.do.not.know"}, "kept", "kept"),
        ({"type": "int32", "default": 5}, None, None),
    ],
)
def test_a_schema_says_how_to_read_a_field(field, sent, expected):
    assert read(field, sent) == expected


@pytest.mark.parametrize(
    ("field", "sent"),
    [
        (logical("time.Date", "int32"), "soon"),
        (logical("time.Date", "int32"), True),
        (logical("time.MicroTimestamp"), Decimal("1.5")),
        (logical(DECIMAL, "bytes", scale="2"), "19.90"),
        (logical(DECIMAL, "bytes", scale="2"), Decimal("1e999999999")),
        (logical("data.VariableScaleDecimal", "struct"), {"scale": 2_000_000_000, "value": "AQ=="}),
        (logical("data.VariableScaleDecimal", "struct"), {"value": "AQ=="}),
    ],
)
def test_a_value_that_does_not_fit_its_schema_is_a_data_error(field, sent):
    with pytest.raises(DataError, match="Field 'x'"):
        read(field, sent)


@pytest.mark.parametrize(
    "schema", [b"[]", b'{"type":"string"}', schema_of({"type": "int7"}), schema_of(logical(DECIMAL, "bytes"))]
)
def test_an_unusable_schema_is_a_data_error(schema):
    with pytest.raises(DataError, match="schema"):
        columns_of(schema)


def test_an_envelope_gives_the_columns_of_its_row():
    price = logical(DECIMAL, "bytes", **{"scale": "2", "connect.decimal.precision": "12"})
    fields = [
        {"field": "id", "type": "int32", "optional": False},
        {"field": "prices", "type": "array", "items": price},
    ]
    envelope = [{"field": "after", "type": "struct", "fields": fields}, {"field": "op", "type": "string"}]
    assert columns_of(msgspec.json.encode({"type": "struct", "fields": envelope})) == (
        Column("id", Kind.INTEGER, "integer", nullable=False, size=32),
        Column("prices", Kind.DECIMAL, "numeric(12,2)[]", array=True, size=12, scale=2),
    )


@pytest.mark.parametrize(
    ("kind", "native", "sent", "decode", "expected"),
    [
        (Kind.DATE, "date", 19439, {}, "2023-03-23"),
        (Kind.DATE, "date[]", [19439], {}, ["2023-03-23"]),
        (Kind.TIMESTAMP, "timestamp", 1690366967048491, {}, "2023-07-26T10:22:47.048491"),
        (Kind.TIMESTAMP, "timestamp", 1690366967048, {"timestamps": "ms"}, "2023-07-26T10:22:47.048"),
        (Kind.TIMESTAMP, "timestamp", 1690366967048, {"timestamps": "us"}, "1970-01-20T13:32:46.967048"),
        (
            Kind.TIMESTAMP,
            "timestamp",
            1690366967048491000,
            {"timestamps": "ns"},
            "2023-07-26T10:22:47.048491",
        ),
        (Kind.TIMESTAMP, "timestamp(3)", 1690366967048, {"timestamps": "us"}, "2023-07-26T10:22:47.048"),
        (Kind.TIMESTAMP, "timestamp(0)", 1690366967000, {}, "2023-07-26T10:22:47"),
        (Kind.TIMESTAMP, "timestamp", "2023-07-26T10:22:47Z", {}, "2023-07-26T10:22:47"),
        (Kind.TIMESTAMPTZ, "timestamptz", 1000, {"timestamps": "ms"}, "1970-01-01T00:00:01Z"),
        (Kind.TIME, "time", 36803000000, {"timestamps": "ms"}, "10:13:23"),
        (Kind.DECIMAL, "numeric(6,2)", "1234", {"decimals": "string"}, "1234"),
        (Kind.DECIMAL, "numeric(9,2)", "1234", {"decimals": "base64"}, "-26588.24"),
        (Kind.DECIMAL, "numeric(6,2)", "19.90", {}, "19.90"),
        (Kind.DECIMAL, "numeric", "NEGATIVE_INFINITY", {}, "-Infinity"),
        (Kind.DECIMAL, "numeric", 10**77, {}, str(10**77)),
        (Kind.FLOAT, "real", "Infinity", {"decimals": "base64"}, "Infinity"),
        (Kind.JSON, "jsonb", {"a": [1]}, {}, '{"a":[1]}'),
        (Kind.OTHER, "hstore", '{"a":"say \\"hi\\"","b":null}', {}, '"a"=>"say \\"hi\\"", "b"=>NULL'),
        (Kind.OTHER, "bit(1)", True, {}, "1"),
    ],
)
def test_without_a_schema_the_target_column_guides(kind, native, sent, decode, expected):
    assert guided(kind, native, sent, **decode) == expected


@pytest.mark.parametrize(
    ("kind", "native", "sent", "decode", "way_out"),
    [
        (Kind.TIMESTAMP, "timestamp", 1690366967048, {}, "timestamps: ms"),
        (Kind.TIMESTAMP, "timestamp", 1690366967048491000, {}, "timestamps: ms"),
        (Kind.TIMESTAMP, "timestamp", 1690366967048491, {"timestamps": "ms"}, "does not clearly fit"),
        (Kind.TIMESTAMP, "timestamp(0)", 1690366967000, {"timestamps": "us"}, "does not clearly fit"),
        (Kind.DECIMAL, "numeric(6,2)", "1234", {}, "decimals: base64"),
        (Kind.DECIMAL, "numeric", "B8Y=", {"decimals": "base64"}, "the source's scale"),
        (Kind.INTEGER, "bigint", "1234", {"decimals": "base64"}, "the source's scale"),
    ],
)
def test_a_value_with_two_readings_is_never_guessed(kind, native, sent, decode, way_out):
    with pytest.raises(DataError, match=way_out):
        guided(kind, native, sent, **decode)


@pytest.mark.parametrize("mark", [MARK, b64encode(MARK.encode()).decode(), [MARK], list(MARK.encode())])
def test_an_unchanged_large_value_is_left_out(mark):
    row = {"id": 1, "large": mark, "note": f"about {MARK}"}
    assert Converter(None, {}, None, None).row(row) == {"id": 1, "note": f"about {MARK}"}


@given(st.datetimes())
def test_counts_agree_with_the_calendar(moment):
    count = (moment - datetime(1970, 1, 1)) // timedelta(microseconds=1)
    assert datetime.fromisoformat(read(logical("time.MicroTimestamp"), count)) == moment
    assert read(logical("time.Date"), (moment.date() - date(1970, 1, 1)).days) == moment.date().isoformat()
