"""Events that carry a Kafka Connect schema, which says how to read each field and what column it needs."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec

from streamer.core.errors import DataError
from streamer.core.inbound import times, values
from streamer.core.inbound.readers import MISFITS, Reader, each
from streamer.core.rows import Value
from streamer.core.schema import Column, Kind

_MOST_PRECISION = 1000


class _Schema(msgspec.Struct):
    type: str
    field: str = ""
    name: str | None = None
    optional: bool = True
    parameters: dict[str, Any] = {}
    fields: list["_Schema"] = []
    items: "_Schema | None" = None


class _Type(NamedTuple):
    kind: Kind
    native: str
    read: Reader | None = None
    size: int | None = None
    scale: int | None = None


def _clock(unit: str, kind: Kind = Kind.TIME, native: str = "time") -> _Type:
    return _Type(kind, native, partial(times.clock_of, unit=unit))


def _timestamp(unit: str) -> _Type:
    return _Type(Kind.TIMESTAMP, "timestamp", partial(times.timestamp_of, unit=unit))


# Connect has no SQL of its own, and PostgreSQL has a type for everything that it can describe.
_STRUCTURE = _Type(Kind.JSON, "json", values.json_text)
_PLAIN = {
    "boolean": _Type(Kind.BOOLEAN, "boolean"),
    "int8": _Type(Kind.INTEGER, "smallint", size=16),
    "int16": _Type(Kind.INTEGER, "smallint", size=16),
    "int32": _Type(Kind.INTEGER, "integer", size=32),
    "int64": _Type(Kind.INTEGER, "bigint", size=64),
    "float": _Type(Kind.FLOAT, "real", size=32),
    "double": _Type(Kind.FLOAT, "double precision", size=64),
    "string": _Type(Kind.TEXT, "text"),
    "bytes": _Type(Kind.BYTES, "bytea"),
    "struct": _STRUCTURE,
    "map": _STRUCTURE,
    "array": _STRUCTURE,
}
_LOGICAL = {
    "org.apache.kafka.connect.data.Date": _Type(Kind.DATE, "date", times.date_of),
    "org.apache.kafka.connect.data.Time": _clock("ms"),
    "org.apache.kafka.connect.data.Timestamp": _timestamp("ms"),
    "io.debezium.time.Date": _Type(Kind.DATE, "date", times.date_of),
    "io.debezium.time.IsoDate": _Type(Kind.DATE, "date", times.zoneless),
    "io.debezium.time.StructuredDate": _Type(Kind.DATE, "date", times.structured),
    "io.debezium.time.Time": _clock("ms"),
    "io.debezium.time.MicroTime": _clock("us"),
    "io.debezium.time.NanoTime": _clock("ns"),
    "io.debezium.time.IsoTime": _Type(Kind.TIME, "time", times.zoneless),
    "io.debezium.time.StructuredTime": _Type(Kind.TIME, "time", times.structured),
    "io.debezium.time.ZonedTime": _Type(Kind.OTHER, "time with time zone"),
    "io.debezium.time.StructuredZonedTime": _Type(Kind.OTHER, "time with time zone", times.structured),
    "io.debezium.time.Timestamp": _timestamp("ms"),
    "io.debezium.time.MicroTimestamp": _timestamp("us"),
    "io.debezium.time.NanoTimestamp": _timestamp("ns"),
    "io.debezium.time.IsoTimestamp": _Type(Kind.TIMESTAMP, "timestamp", times.zoneless),
    "io.debezium.time.StructuredTimestamp": _Type(Kind.TIMESTAMP, "timestamp", times.structured),
    "io.debezium.time.ZonedTimestamp": _Type(Kind.TIMESTAMPTZ, "timestamptz", times.zoned),
    "io.debezium.time.StructuredZonedTimestamp": _Type(Kind.TIMESTAMPTZ, "timestamptz", times.structured),
    "io.debezium.time.MicroDuration": _clock("us", Kind.OTHER, "interval"),
    "io.debezium.time.NanoDuration": _clock("ns", Kind.OTHER, "interval"),
    "io.debezium.time.Interval": _Type(Kind.OTHER, "interval"),
    "io.debezium.time.StructuredDuration": _Type(Kind.OTHER, "interval", times.structured_duration),
    "io.debezium.data.VariableScaleDecimal": _Type(Kind.DECIMAL, "numeric", values.variable_decimal),
    "io.debezium.data.Json": _STRUCTURE,
    "io.debezium.data.Uuid": _Type(Kind.UUID, "uuid"),
    "io.debezium.data.geometry.Point": _Type(Kind.OTHER, "point", values.point_of),
    "io.debezium.data.geometry.Geometry": _Type(Kind.TEXT, "text", values.geometry_of),
    "io.debezium.data.geometry.Geography": _Type(Kind.TEXT, "text", values.geometry_of),
}


class Field(NamedTuple):
    column: Column
    read: Reader | None

    def reader(self, target: Column | None) -> Reader | None:
        """The target can show a type that the schema hides, such as an hstore sent as JSON."""
        if target is None:
            return self.read
        read = _demanded(self.column, target)
        return (each(read) if target.array else read) or self.read


@lru_cache(256)
def fields_of(schema: bytes) -> tuple[Field, ...]:
    try:
        return tuple(map(_field, _row_of(msgspec.json.decode(schema, type=_Schema)).fields))
    except MISFITS as error:
        raise DataError(f"The event's schema is not that of a Kafka Connect row ({error}).") from None


def _row_of(schema: _Schema) -> _Schema:
    if schema.type != "struct":
        raise ValueError(f"its type is {schema.type!r}")
    fields = {field.field: field for field in schema.fields}
    sides = [fields[side] for side in ("after", "before") if side in fields and fields[side].type == "struct"]
    return sides[0] if sides and "op" in fields else schema


def _field(field: _Schema) -> Field:
    element = field.items if field.type == "array" and field.items and field.items.type != "array" else None
    kind, native, read, size, scale = _type_of(element or field)
    if element:
        native, read = f"{native}[]", each(read)
    return Field(Column(field.field, kind, native, field.optional, element is not None, size, scale), read)


def _type_of(schema: _Schema) -> _Type:
    if schema.name == "org.apache.kafka.connect.data.Decimal":
        return _decimal(int(schema.parameters["scale"]), schema.parameters.get("connect.decimal.precision"))
    if schema.name == "io.debezium.data.Bits":
        length = int(schema.parameters.get("length", 0))
        return _Type(Kind.OTHER, "bit varying", partial(values.bits_of, length=length))
    return _LOGICAL.get(schema.name or "") or _PLAIN[schema.type]


def _decimal(scale: int, precision: str | None) -> _Type:
    read = partial(values.decimal_of, scale=scale)
    size = int(precision or 0)
    if size and 0 <= scale <= size <= _MOST_PRECISION:
        return _Type(Kind.DECIMAL, f"numeric({size},{scale})", read, size, scale)
    return _Type(Kind.DECIMAL, "numeric", read)


def _demanded(sent: Column, target: Column) -> Reader | None:
    if sent.native == target.native == "bit varying":
        return None  # only the schema knows whether the source's column has a fixed length
    if sent.kind is not Kind.TEXT:
        return values.demanded_by(target)
    return _spelled_number if target.kind in (Kind.DECIMAL, Kind.FLOAT) else None


def _spelled_number(text: Value) -> Value:
    return values.NOT_FINITE.get(text, text)
