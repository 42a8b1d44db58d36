"""Debezium's envelope with its Kafka Connect schema, in the encodings that Connect's sinks read."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

import msgspec

from streamer.core.events import Change, Envelope, Events, Origin
from streamer.core.inbound.readers import MISFITS
from streamer.core.inbound.times import EPOCH_ORDINAL, INFINITE_COUNTS, whole
from streamer.core.inbound.values import json_text
from streamer.core.rows import Cells, Rows, Value, fixed
from streamer.core.schema import Column, Kind

_Schema = dict[str, Any]
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_TOO_FINE = re.compile(r"\.\d{6}0*[1-9]")


@dataclass(frozen=True)
class _Encoding:
    schema: _Schema
    write: Callable[[Value], Value]  # raises one of MISFITS for a value that the schema cannot hold


class Connect:
    """A value that its column's Connect type cannot hold, such as NaN, makes that event's field a string."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._envelope = Envelope(origin)
        self._encodings = {column.name: _encoding(column) for column in origin.schema.columns}
        self._wrappers = lru_cache(64)(self._build_wrappers)

    def encode(self, change: Change, sequence: int, now_ms: int) -> Events:
        try:
            return self._encode(change, sequence, now_ms, frozenset())
        except MISFITS:
            return self._encode_runs(change, sequence, now_ms)

    def _encode(self, change: Change, sequence: int, now_ms: int, as_text: frozenset[str]) -> Events:
        written = _each_side(change, partial(self._written, as_text=as_text))
        events = self._envelope.encode(written, sequence, now_ms)
        key, value = self._wrappers(as_text)
        keys = list(map(key.__mod__, events.keys)) if self._origin.schema.key else events.keys
        return Events(keys, list(map(value.__mod__, events.values)))

    def _encode_runs(self, change: Change, sequence: int, now_ms: int) -> Events:
        misfits: list[set[str]] = [set() for _ in range(len(change.rows))]
        for side in filter(None, (change.before, change.after)):
            for name, cells in side.columns.items():
                for index in _misfits(cells, self._encodings[name]):
                    misfits[index].add(name)
        keys: list[Any] = []
        values: list[Any] = []
        for names, run in groupby(range(len(misfits)), misfits.__getitem__):
            indexes = list(run)
            part = _each_side(change, partial(Rows.take, indexes=indexes))
            places = [change.places[index] for index in indexes] if change.places else indexes
            events = self._encode(replace(part, places=places), sequence, now_ms, frozenset(names))
            keys += events.keys
            values += events.values
        return Events(keys, values)

    def _written(self, rows: Rows, as_text: frozenset[str]) -> Rows:
        def written(name: str, cells: Cells) -> Cells:
            write = self._encoding_of(name, as_text).write
            return Cells.of([None if value is None else write(value) for value in cells.values()])

        return rows.replacing({name: written(name, cells) for name, cells in rows.columns.items()})

    def _encoding_of(self, name: str, as_text: frozenset[str]) -> _Encoding:
        return _TEXT if name in as_text else self._encodings[name]

    def _build_wrappers(self, as_text: frozenset[str]) -> tuple[bytes, bytes]:
        """The templates of a key and a value. All but the key is optional, as `before` may hold it alone."""
        table = self._origin.schema
        prefix = f"{self._origin.poller}.{table.qualified_name}"

        def row(names: Iterable[str], name: str) -> _Schema:
            fields = {field: self._encoding_of(field, as_text).schema for field in names}
            return _struct(fields, f"{prefix}.{name}", required=table.key)

        source = dict.fromkeys(self._origin.source(), _TEXT.schema) | {"sequence": {"type": "int64"}}
        envelope = {
            "before": row(table.names, "Value"),
            "after": row(table.names, "Value"),
            "source": _struct(source, "streamer.Source"),
            "op": _TEXT.schema,
            "ts_ms": {"type": "int64"},
        }
        return _wrapper(row(table.key, "Key")), _wrapper(
            _struct(envelope, f"{prefix}.Envelope", ("source", "op"))
        )


def _each_side(change: Change, rewrite: Callable[[Rows], Rows]) -> Change:
    after, before = (None if side is None else rewrite(side) for side in (change.after, change.before))
    return Change(change.op, after, before, change.places)


def _misfits(cells: Cells, encoding: _Encoding) -> Iterable[int]:
    for index, value in enumerate(cells.values()):
        try:
            if value is not None:
                encoding.write(value)
        except MISFITS:
            yield index


def _struct(fields: dict[str, _Schema], name: str, required: tuple[str, ...] = ()) -> _Schema:
    listed = [
        schema | {"optional": field not in required, "field": field} for field, schema in fields.items()
    ]
    return {"type": "struct", "name": name, "optional": False, "fields": listed}


def _wrapper(schema: _Schema) -> bytes:
    return b'{"schema":%b,"payload":%%b}' % fixed(msgspec.json.encode(schema))


def _encoding(column: Column) -> _Encoding:
    element = _element_encoding(column)
    if not column.array:
        return element

    def write(array: Value) -> Value:
        if not isinstance(array, list) or any(isinstance(value, list) for value in array):
            raise TypeError
        return [None if value is None else element.write(value) for value in array]

    return _Encoding({"type": "array", "items": element.schema | {"optional": True}}, write)


def _element_encoding(column: Column) -> _Encoding:
    if column.kind is Kind.INTEGER:
        bits = next(bits for bits in (16, 32, 64) if bits >= min(column.size or 64, 64))
        return _Encoding({"type": f"int{bits}"}, partial(_integer, limit=1 << (bits - 1)))
    if column.kind is Kind.FLOAT:
        return _Encoding({"type": "float" if column.size == 32 else "double"}, _only(int, float))
    if column.kind is Kind.DECIMAL and column.scale is not None:
        precision = {"connect.decimal.precision": str(column.size)} if column.size else {}
        schema = _logical("bytes", "org.apache.kafka.connect.data.Decimal")
        parameters = {"scale": str(column.scale)} | precision
        return _Encoding(schema | {"parameters": parameters}, partial(_unscaled, scale=column.scale))
    return _ENCODINGS.get(column.kind, _TEXT)


def _logical(base: str, name: str) -> _Schema:
    return {"type": base, "name": name, "version": 1}


def _only(*types: type) -> Callable[[Value], Value]:
    def write(value: Value) -> Value:
        if type(value) not in types:
            raise TypeError
        return value

    return write


def _integer(value: Value, limit: int) -> Value:
    if not -limit <= whole(value) < limit:
        raise ValueError
    return value


def _unscaled(value: Value, scale: int) -> str:
    numerator, denominator = Decimal(str(value)).as_integer_ratio()
    unscaled, rest = divmod(numerator * 10 ** max(scale, 0), denominator * 10 ** max(-scale, 0))
    if rest:
        raise ValueError
    length = (unscaled + (unscaled < 0)).bit_length() // 8 + 1
    return b64encode(unscaled.to_bytes(length, signed=True)).decode()


def _variable_decimal(value: Value) -> Value:
    scale = -whole(Decimal(str(value)).as_tuple().exponent)
    return {"scale": scale, "value": _unscaled(value, scale)}


def _micros(text: Value) -> int:
    """Infinity is refused, since the JDBC sink reads Debezium's count for it as a date in year 294247."""
    if _TOO_FINE.search(text):
        raise ValueError
    return (datetime.fromisoformat(text) - _EPOCH) // _MICROSECOND


def _zoned(text: Value) -> Value:
    if text not in INFINITE_COUNTS.values() and datetime.fromisoformat(text).tzinfo is not UTC:
        raise ValueError
    return text


_TEXT = _Encoding({"type": "string"}, json_text)
_ENCODINGS = {
    Kind.BOOLEAN: _Encoding({"type": "boolean"}, _only(bool)),
    Kind.BYTES: _Encoding({"type": "bytes"}, _only(str)),
    Kind.DECIMAL: _Encoding(
        _struct(
            {"scale": {"type": "int32"}, "value": {"type": "bytes"}},
            "io.debezium.data.VariableScaleDecimal",
            required=("scale", "value"),
        ),
        _variable_decimal,
    ),
    Kind.DATE: _Encoding(
        _logical("int32", "org.apache.kafka.connect.data.Date"),
        lambda text: date.fromisoformat(text).toordinal() - EPOCH_ORDINAL,
    ),
    Kind.TIME: _Encoding(
        _logical("int64", "io.debezium.time.MicroTime"), lambda text: _micros(f"1970-01-01T{text}")
    ),
    Kind.TIMESTAMP: _Encoding(_logical("int64", "io.debezium.time.MicroTimestamp"), _micros),
    Kind.TIMESTAMPTZ: _Encoding(_logical("string", "io.debezium.time.ZonedTimestamp"), _zoned),
    Kind.UUID: _Encoding(_logical("string", "io.debezium.data.Uuid"), _only(str)),
    Kind.JSON: _Encoding(_logical("string", "io.debezium.data.Json"), json_text),
}
