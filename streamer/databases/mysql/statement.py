"""MySQL's spelling of a read. Values are literals of the column's own type, since MySQL compares a number
with a string as doubles."""

from base64 import b64decode
from collections.abc import Sequence

from streamer.core.rows import Value
from streamer.core.schema import Column, Kind
from streamer.databases.mysql import encode
from streamer.databases.mysql.catalog import base_type, labels
from streamer.databases.mysql.connection import quote_name, quote_text
from streamer.databases.sql.numbers import number_literal
from streamer.databases.sql.select import Statement

_NUMBERS = (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT, Kind.BOOLEAN)


class MysqlStatement(Statement):
    def name(self, name: str) -> str:
        return quote_name(name)

    def column(self, name: str) -> str:
        """An enum or a set sorts by number but compares as text, so one of the two must give way."""
        reference, native = super().column(name), self.columns[name].native
        return f"CONCAT({reference})" if native == "enum" or base_type(native) == "set" else reference

    def value(self, column: Column, value: Value) -> str:
        if value is None:
            return "NULL"
        if column.kind in _NUMBERS:
            return number_literal(column, value)
        if column.kind is Kind.BYTES:
            return f"x'{b64decode(value).hex()}'"
        text = str(int(value) if isinstance(value, bool) else value)
        if column.kind is Kind.TIMESTAMPTZ and text.endswith("Z"):
            utc = quote_text(text[:-1])
            return utc if text.startswith("0000") else f"CONVERT_TZ({utc}, '+00:00', @@time_zone)"
        if column.native.startswith("enum(") and text in (known := ["", *labels(column.native)]):
            return str(len(known) - 1 - known[::-1].index(text))
        return quote_text(text)

    def output(self, column: Column) -> str:
        return encode.output(column, self.column(column.name))

    def compare_rows(self, names: Sequence[str], operator: str, values: Sequence[Value]) -> str:
        """A comparison of rows would use no index."""
        return self.compare_by_column(names, operator, values)
