"""Events without a schema: the target's column and the `decode` setting say how to read each field."""

import re
from collections.abc import Callable
from functools import partial

from streamer.core.inbound import times, values
from streamer.core.inbound.readers import Reader, UnclearError, each
from streamer.core.rows import Value
from streamer.core.schema import Column, Kind

_DIGITS = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|NaN|-?Infinity")
_BASE64 = re.compile(r"([A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}([A-Za-z0-9+/]{2}|[A-Za-z0-9+/]=|==)")
_YEAR_10000_MS = 253_402_300_800_000
_DAY_MS = times.DAY_SECONDS * 1000
_WITH_SCHEMAS = "or send the events with their schemas."


def reader(column: Column, decimals: str | None, timestamps: str | None) -> Reader | None:
    read = values.demanded_by(column) or _time_reader(column, timestamps) or _other_reader(column, decimals)
    return each(read) if column.array else read


def _time_reader(column: Column, timestamps: str | None) -> Reader | None:
    is_coarse = next(iter(values.declared_sizes(column)), 6) <= 3
    unit = partial(_unit, setting=timestamps, is_coarse=is_coarse)
    if column.kind is Kind.DATE:
        return _temporal(times.date_of, times.zoneless)
    if column.kind in (Kind.TIMESTAMP, Kind.TIMESTAMPTZ):
        zone, spelled = ("Z", times.zoned) if column.kind is Kind.TIMESTAMPTZ else ("", times.zoneless)
        return _temporal(lambda count: times.timestamp_of(count, unit(count, _YEAR_10000_MS), zone), spelled)
    if column.kind is Kind.TIME or values.type_name(column) == "time":
        # MySQL's times are in microseconds even where its timestamps are in milliseconds.
        unit = partial(unit, setting=None if timestamps == "ms" else timestamps)
        return _temporal(lambda count: times.clock_of(count, unit(count, _DAY_MS)), times.zoneless)
    if values.type_name(column) == "time with time zone":
        return _temporal(None, str)
    if values.type_name(column).startswith("interval"):
        return _temporal(partial(times.clock_of, unit="us"), str, times.structured_duration)
    return None


def _temporal(
    counted: Callable[[int], str] | None, spelled: Reader, parted: Reader = times.structured
) -> Reader:
    def read(value: Value) -> Value:
        if counted and type(value) is int:
            return counted(value)
        return spelled(value) if isinstance(value, str) else parted(value)

    return read


def _unit(count: int, most_ms: int, setting: str | None, is_coarse: bool) -> str:
    """By default Debezium sends milliseconds for up to three digits of fraction, and else microseconds.

    One table can have both, so a count that only one of the two can explain is read that way.
    """
    if setting == "ns" or count == 0 or count in times.INFINITE_COUNTS:
        return "ns"
    fits_ms = abs(count) <= most_ms
    if setting != "ms" and not fits_ms and (setting or abs(count) <= most_ms * 1000):
        return "us"
    if fits_ms and is_coarse and (setting != "us" or count % 1000):
        return "ms"
    if (setting == "us" and not is_coarse) or (setting == "ms" and fits_ms):
        return setting
    raise UnclearError(
        "holds a count of time whose unit the event does not give"
        + (f", and it does not clearly fit `timestamps: {setting}`." if setting else ".")
        + f" Set `decode: {{timestamps: ms}}`, `us` or `ns` on the applier, "
        f"declare the target's column with the source's precision, {_WITH_SCHEMAS}"
    )


def _other_reader(column: Column, decimals: str | None) -> Reader | None:
    if column.kind is Kind.DECIMAL:
        return partial(_decimal, encoding=decimals, scale=_scale(column))
    if column.kind in (Kind.FLOAT, Kind.INTEGER):
        return partial(_number, encoding=decimals or "string")
    if column.kind is Kind.JSON:
        return values.json_text
    if values.type_name(column) == "point":
        return lambda value: value if isinstance(value, str) else values.point_of(value)
    return _flattened if column.kind in (Kind.TEXT, Kind.ANY) else None


def _scale(column: Column) -> int | None:
    if values.type_name(column) == "money":
        return 2
    sizes = values.declared_sizes(column)
    return [*sizes, 0][1] if sizes else column.scale


def _flattened(value: Value) -> Value:
    return values.json_text(value) if isinstance(value, (dict, list)) else value


def _number(value: Value, encoding: str) -> Value:
    return _decimal(value, encoding, None) if isinstance(value, (str, dict)) else value


def _decimal(value: Value, encoding: str | None, scale: int | None) -> str:
    if not isinstance(value, str):
        return values.variable_decimal(value) if isinstance(value, dict) else values.digits(value)
    if value in values.NOT_FINITE:
        return values.NOT_FINITE[value]
    if encoding == "string" or not _BASE64.fullmatch(value) or (value == "Infinity" and scale is None):
        if not _DIGITS.fullmatch(value):
            raise ValueError
        return value
    if encoding is None:
        raise UnclearError(
            "holds a decimal whose encoding the event does not give. "
            f"Set `decode: {{decimals: base64}}` or `string` on the applier, {_WITH_SCHEMAS}"
        )
    if scale is None:
        raise UnclearError(
            "holds a decimal in base64, whose scale the event does not give. "
            f"Declare the target's column as numeric with the source's scale, {_WITH_SCHEMAS}"
        )
    return values.decimal_of(value, scale)
