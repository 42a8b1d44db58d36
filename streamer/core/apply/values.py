"""A column of JSON values becomes what the target's column can hold exactly, or is refused.

Databases round and cut silently: a decimal to its scale, a double to a real, a timestamp to a date.
"""

import binascii
import re
import struct
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from types import GenericAlias
from typing import Annotated, Any

import msgspec

from streamer.core.errors import DataError, TruncationError
from streamer.core.schema import Column, Kind

MOST_NESTING = 100

_NULL = type(None)
_TIMES = frozenset({Kind.DATE, Kind.TIME, Kind.TIMESTAMP, Kind.TIMESTAMPTZ})
_NOT_FINITE = frozenset({"NaN", "Infinity", "-Infinity"})
_LABELLED_INFINITIES = [{label: word} for label in ("real", "text") for word in ("Infinity", "-Infinity")]
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,6})?", re.ASCII)
_CLOCK = re.compile(r"(\d\d?:\d\d(?::\d\d)?)(?:\.(\d*?)0*(?!\d))? ?(?:Z|[+-](\d[\d:]*))?")
_AS_INTEGERS = {False: 0, True: 1}
_JSON = msgspec.json.Encoder(decimal_format="number")


def fit_column(
    values: Sequence[Any], column: Column, sent: Column | None, is_typed: bool
) -> tuple[Sequence[Any], dict[int, DataError]]:
    """The values to write, and the refusals by index. `sent` is the source's column, where it is known."""
    types = set(map(type, values))
    is_alike = sent is not None and (sent.kind, sent.native) == (column.kind, column.native)
    if (column.nullable or _NULL not in types) and _all_fit(values, types - {_NULL}, column, sent, is_typed):
        return values, {}
    if is_typed and column.kind is Kind.INTEGER and types <= {bool, _NULL if column.nullable else bool}:
        return list(map(_AS_INTEGERS.get, values)), {}
    fit = partial(_typed if is_typed else _untyped, column=column, is_alike=is_alike)
    is_binary = (sent or column).kind is Kind.BYTES and (column.kind is Kind.BYTES or not is_typed)
    fitted, refusals = [], {}
    for index, value in enumerate(values):
        try:
            if value is None and not column.nullable:
                raise DataError(f"Column {column.name!r} cannot be null.", "23502")
            fitted.append(_fit(value, column, is_binary, is_typed, fit))
        except DataError as error:
            fitted.append(None)
            refusals[index] = error.with_traceback(None)
    return fitted, refusals


def exact_type(column: Column, sent: Column, is_typed: bool, is_key: bool) -> Any:
    """A type for the JSON parser, all of whose values `fit_column` would leave as they are. Else Any."""
    kinds = {column.kind, sent.kind}
    is_alike = is_typed and (sent.kind, sent.native) == (column.kind, column.native)
    if column.array != sent.array or (column.array and not is_alike) or kinds & {Kind.BYTES, Kind.ANY}:
        return Any
    exact: Any
    if kinds == {Kind.INTEGER}:
        limit = 2 ** (min(column.size or 64, 64) - 1)
        exact = Annotated[int, msgspec.Meta(ge=-limit, le=limit - 1)]
    elif kinds == {Kind.FLOAT} and not is_key and (is_alike or column.size != 32):
        exact = float | str if is_alike else float
    elif kinds == {Kind.BOOLEAN}:
        exact = bool
    elif kinds & {Kind.INTEGER, Kind.FLOAT, Kind.BOOLEAN}:
        return Any
    elif column.kind is Kind.TEXT:
        exact = Annotated[str, msgspec.Meta(max_length=column.size)]
    elif is_alike:
        exact = str
    else:
        return Any
    if column.array:
        exact = GenericAlias(list, exact | None)
    return exact | None if column.nullable and not is_key else exact


def _all_fit(
    values: Sequence[Any], types: set[type], column: Column, sent: Column | None, is_typed: bool
) -> bool:
    """A test of the whole column at once, which spares the usual page a step per value."""
    kind = column.kind
    if types & {dict, list} or Kind.BYTES in (kind, sent and sent.kind):
        return not types
    if types == {int} and kind is Kind.INTEGER:
        return all(_fits_integer(pick(filter(None, values), default=0), column) for pick in (min, max))
    if types == {str} and kind is Kind.TEXT:
        return column.size is None or max(map(len, filter(None, values)), default=0) <= column.size
    if not is_typed:
        return types <= {bool}
    is_alike = sent is not None and (sent.kind, sent.native) == (kind, column.native)
    if not is_alike and types == {Decimal} and kind is Kind.FLOAT and column.size != 32:
        numbers = [value for value in values if value is not None]
        return list(map(Decimal, map(repr, map(float, numbers)))) == numbers
    if not is_alike and types == {str} and (usual := _usual_spelling(column)):
        present = [value for value in values if value is not None]
        lines = "\n".join(present) + "\n"
        return lines.count("\n") == len(present) and bool(re.fullmatch(f"(?:{usual}\n)*+", lines, re.ASCII))
    return is_alike or (kind is Kind.BOOLEAN and types == {bool})


def _usual_spelling(column: Column) -> str | None:
    """A pattern of values that the column holds with every digit, whichever engine sent them."""

    def fraction(digits: int) -> str:
        return rf"(?:\.\d{{1,{digits}}})?" if digits else ""

    size, scale = column.size or 0, column.scale
    if column.kind is Kind.DECIMAL and scale is not None and 0 <= scale < size:
        return rf"-?\d{{1,{size - scale}}}{fraction(scale)}"
    if column.kind in (Kind.TIMESTAMP, Kind.TIMESTAMPTZ):
        return rf"\d{{4}}-\d\d-\d\d[T ]\d\d:\d\d:\d\d{fraction(fraction_digits(column))}Z?"
    return r"\d{4}-\d\d-\d\d" if column.kind is Kind.DATE else None


def _fit(value: Any, column: Column, is_binary: bool, is_typed: bool, fit: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict | list):
        _refuse_too_deep(column.name, value)
        if isinstance(value, list) and column.array:
            return [_fit(element, column, is_binary, is_typed, fit) for element in value]
        if not is_typed and isinstance(value, dict) and value in _LABELLED_INFINITIES:
            return float(value["real"]) if "real" in value else value["text"]
        return fit(_flattened(value, column))
    if is_binary and isinstance(value, str) and not value.startswith(("[", "{")):
        return _bytes(value, column)
    return None if value is None else fit(value)


def too_deep(name: str, values: Sequence[Any]) -> dict[int, DataError]:
    """The refusals, by index, of values that are nested too deeply."""
    refusals = {}
    if not {dict, list}.isdisjoint(map(type, values)):
        for index, value in enumerate(values):
            try:
                _refuse_too_deep(name, value)
            except DataError as error:
                refusals[index] = error.with_traceback(None)
    return refusals


def _refuse_too_deep(name: str, value: Any) -> None:
    level = [value]
    for _ in range(MOST_NESTING + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return
        level = [item for items in nested for item in (items.values() if isinstance(items, dict) else items)]
    raise DataError(f"Column {name!r} is nested deeper than {MOST_NESTING} levels.", "54001")


def _flattened(value: dict[str, Any] | list[Any], column: Column) -> str | bytes:
    """SQLite sources tag a value that does not have its column's type. Anything else becomes JSON text."""
    if isinstance(value, dict) and len(value) == 1 and column.kind is not Kind.JSON:
        if isinstance(value.get("base64"), str):
            return _bytes(value["base64"], column)
        if isinstance(value.get("text"), str) and column.kind is Kind.BYTES:
            return str(value["text"])
        if value in _LABELLED_INFINITIES:
            return str(*value.values())
    return _JSON.encode(value).decode()


def _bytes(text: str, column: Column) -> bytes:
    try:
        return binascii.a2b_base64(text, strict_mode=True)
    except ValueError:
        raise DataError(f"Column {column.name!r} holds bytes that are not in base64.", "22P02") from None


def _typed(value: Any, column: Column, is_alike: bool) -> Any:
    kind = column.kind
    if column.array and isinstance(value, str) and value.startswith(("[", "{")):
        return value  # perhaps a whole array, in the target's own spelling
    if kind is Kind.BYTES:
        return value if isinstance(value, bytes) else str(value).encode()
    if isinstance(value, bytes):
        raise _inexact(value, column)
    if kind is Kind.TEXT:
        text = value if isinstance(value, str) else _JSON.encode(value).decode()
        if column.size is not None and len(text) > column.size and not _is_padding(text, column):
            raise TruncationError(
                f"A value of {len(text)} characters is too long for column {column.name!r}, {column.native}.",
                "22001",
            )
        return text
    if is_alike:
        return value
    if kind in (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT):
        return _exact_number(value, column)
    if kind in _TIMES and not (isinstance(value, str) and _keeps_time(value, column)):
        raise _inexact(value, column)
    return value


def _is_padding(text: str, column: Column) -> bool:
    """Trailing spaces mean nothing in a char(n) column."""
    return bool(re.match(r"char(acter)?\(", column.native)) and not text[column.size :].strip(" ")


def _untyped(value: Any, column: Column, is_alike: bool) -> Any:
    """SQLite stores what it is given, but converts a number, or text that reads as one, by its column."""
    if isinstance(value, bytes | bool):
        return value
    if column.kind is Kind.TEXT:
        return str(value)
    if isinstance(value, str):
        if column.kind is Kind.FLOAT and value in ("Infinity", "-Infinity"):
            return float(value)
        if is_alike or column.kind in (Kind.ANY, Kind.BYTES) or not _NUMBER.fullmatch(value):
            return value
    number = Decimal(value)
    is_whole = isinstance(value, int) or (isinstance(value, str) and number == number.to_integral_value())
    if is_whole and column.kind is not Kind.FLOAT and -(2**63) <= number < 2**63:
        return int(number)
    if not _survives(number, float(number)):
        raise _inexact(value, column)
    return float(number)


def _exact_number(value: Any, column: Column) -> Any:
    if isinstance(value, str):
        if value in _NOT_FINITE and column.kind is not Kind.INTEGER:
            return value
        if not _NUMBER.fullmatch(value.strip()):
            raise DataError(f"Column {column.name!r} is {column.native}, and {value[:60]!r} is not.", "22P02")
    number = Decimal(value)
    if column.kind is Kind.INTEGER:
        if not _fits_integer(number, column) or number != int(number):
            raise _inexact(value, column)
        return int(number)
    is_exact = _fits_float(number, column) if column.kind is Kind.FLOAT else _fits_scale(number, column)
    if not is_exact:
        raise _inexact(value, column)
    return int(value) if isinstance(value, bool) else value


def _fits_integer(number: int | Decimal, column: Column) -> bool:
    """Loosely, for an unsigned column: the database refuses the rest."""
    bits = (column.size or 64) - ("unsigned" not in column.native)
    return bool(-(2**bits) <= number < 2**bits)


def _fits_scale(number: Decimal, column: Column) -> bool:
    scale = 2 if column.native == "money" else column.scale
    if scale is None or not number:
        return True
    _, digits, exponent = number.as_tuple()
    excess = -int(exponent) - scale
    is_in_range = column.size is None or number.adjusted() < column.size - scale
    return is_in_range and (excess <= 0 or not any(digits[-excess:]))


def _fits_float(number: Decimal, column: Column) -> bool:
    stored = float(number)
    if column.size == 32:
        try:
            (stored,) = struct.unpack("<f", struct.pack("<f", stored))
        except OverflowError:
            return False
    return _survives(number, stored)


def _survives(number: Decimal, stored: float) -> bool:
    """Whether the float gives back every digit that was sent."""
    if number == Decimal(repr(stored)):
        return True
    digits = len(bytes(number.as_tuple().digits).rstrip(b"\0"))
    return number == Decimal(f"{stored:.{digits}g}")


def _keeps_time(text: str, column: Column) -> bool:
    found = _CLOCK.search(text)
    if found is None:
        return True
    clock, fraction, offset = (part or "" for part in found.groups())
    if column.kind is Kind.DATE:
        return not (clock + fraction + offset).strip("0:")
    is_zone_kept = column.kind is Kind.TIMESTAMPTZ or not offset.strip("0:")
    is_date_kept = column.kind is not Kind.TIME or not text[: found.start()].strip("- ")
    return is_zone_kept and is_date_kept and len(fraction) <= fraction_digits(column)


def fraction_digits(column: Column) -> int:
    """Of a second, in a time or timestamp column."""
    declared = re.search(r"\((\d)\)", column.native)
    return int(declared[1]) if declared else 6


def _inexact(value: Any, column: Column) -> DataError:
    shown = "bytes" if isinstance(value, bytes) else str(value)[:100]
    return DataError(f"Column {column.name!r}, {column.native}, cannot hold {shown} exactly.", "22003")
