"""SQLite's spelling of a read, and its values as JSON. Any column may hold any type."""

import math
from base64 import b64decode, b64encode
from collections.abc import Sequence

from streamer.core.clock import ISO_TIME
from streamer.core.rows import Cells, Value
from streamer.core.schema import Column, Kind
from streamer.core.selection import Relation
from streamer.databases.sql.select import Statement
from streamer.databases.sqlite.connection import quote_name

_INFINITIES = {"Infinity": math.inf, "-Infinity": -math.inf}


class SqliteStatement(Statement):
    def __init__(self, relation: Relation) -> None:
        super().__init__(relation)
        self.parameters: list[object] = []

    def name(self, name: str) -> str:
        return quote_name(name)

    def value(self, column: Column, value: Value) -> str:
        return self._bound(stored_value(column, value))

    def _bound(self, value: object) -> str:
        self.parameters.append(value)
        return f"?{len(self.parameters)}"

    def is_in(self, names: Sequence[str], rows: Sequence[Sequence[Value]]) -> str:
        if len(names) == 1:
            return super().is_in(names, rows)
        # Without the outer SELECT, SQLite scans the table instead of using its key.
        listed = ", ".join(self.row(names, values) for values in rows)
        return f"({', '.join(map(self.column, names))}) IN (SELECT * FROM (VALUES {listed}))"

    def spelled_like(self, column: Column, sample: Value) -> str:
        """Numbers sort before all text, and times sort rightly as text only if they are spelled alike."""
        reference = self.column(column.name)
        if not isinstance(sample, str):
            return f"{reference} < 9e999"
        spelling = ISO_TIME.fullmatch(sample)
        if spelling is None:
            return f"typeof({reference}) = '{'blob' if column.kind is Kind.BYTES else 'text'}'"
        pattern = "[0-9][0-9][0-9][0-9]-[0-1][0-9]-[0-3][0-9]"
        if spelling["separator"]:
            pattern += f"{spelling['separator']}[0-2][0-9]:*{spelling['zone'] or ''}"
        no_zone = "" if spelling["zone"] else f" AND substr({reference}, 12) NOT GLOB '*[^0-9:.]*'"
        return f"({reference} GLOB {self._bound(pattern)}{no_zone})"


def stored_value(column: Column, value: Value) -> object:
    """The inverse of `cells_of`."""
    if isinstance(value, dict):
        if "real" in value:
            return _INFINITIES[value["real"]]
        return b64decode(value["base64"]) if "base64" in value else value["text"]
    if isinstance(value, str) and column.kind is Kind.BYTES:
        return b64decode(value)
    if isinstance(value, str) and column.kind is Kind.FLOAT:
        return _INFINITIES.get(value, value)
    return float(value) if isinstance(value, int) and abs(value + 0.5) > 2**63 else value


def cells_of(column: Column, values: Sequence[object]) -> Cells:
    types = set(map(type, values))
    foreign = str if column.kind is Kind.BYTES else bytes
    is_infinite = float in types and (math.inf in values or -math.inf in values)
    if foreign in types or is_infinite or (column.kind is Kind.FLOAT and str in types):
        values = [_json_form(value, column, foreign) for value in values]
    return Cells.of(values)


def _json_form(value: object, column: Column, foreign: type) -> object:
    """Base64, text and an infinity look alike, so what is foreign to the column's type is labelled."""
    if isinstance(value, foreign) or (column.kind is Kind.FLOAT and value in _INFINITIES):
        return {"base64": b64encode(value).decode()} if isinstance(value, bytes) else {"text": value}
    if isinstance(value, float) and math.isinf(value):
        spelled = "Infinity" if value > 0 else "-Infinity"
        return spelled if column.kind is Kind.FLOAT else {"real": spelled}
    return value
