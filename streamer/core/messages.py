"""Raw messages: columns become a record's topic, key, value and headers, with no envelope."""

import re
from base64 import b64decode
from collections.abc import Sequence

import msgspec

from streamer.core.errors import ConfigError
from streamer.core.events import Change, Events, keys_of
from streamer.core.records import DEAD_LETTERS_SUFFIX, Headers
from streamer.core.rows import Rows
from streamer.core.schema import Column, Kind, TableSchema

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_TOPIC = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
# A row must not be able to write to Kafka's own topics, or to ours.
_RESERVED = re.compile(rf"^__|\._state\.|{re.escape(DEAD_LETTERS_SUFFIX)}$")


def varies(topic: str) -> bool:
    return _PLACEHOLDER.search(topic) is not None


def topic_glob(topic: str) -> str:
    return _PLACEHOLDER.sub("*", topic)


def _is_allowed(topic: str) -> bool:
    return bool(_TOPIC.fullmatch(topic)) and not _RESERVED.search(topic)


class Message:
    def __init__(
        self, schema: TableSchema, topic: str | None, key: str | None, value: str, headers: Sequence[str]
    ) -> None:
        """`schema` is that of the events, so a masked column is sent masked."""
        self._row_key = schema.key
        self._key = schema.column(key, "message.key") if key else None
        self._value = schema.column(value, "message.value")
        self._headers = {name: schema.column(name, "message.headers") for name in headers}
        self._texts = _PLACEHOLDER.split(topic or "")[::2]
        self._parts = [schema.column(name, "message.topic") for name in _PLACEHOLDER.findall(topic or "")]
        if topic and not _is_allowed("x".join(self._texts)):
            raise ConfigError(
                f"`message.topic` is {topic!r}, which cannot name a topic.",
                "Use letters, digits, '.', '_', '-' and {column}, and no name that Kafka or Streamer keeps.",
            )

    def encode(self, change: Change, sequence: int, now_ms: int) -> Events:
        rows = change.rows
        keys = _raw(rows, self._key) if self._key else keys_of(rows, self._row_key)
        return Events(keys, _raw(rows, self._value), self._headers_of(rows), self._topics(rows))

    def _headers_of(self, rows: Rows) -> list[Headers] | None:
        if not self._headers:
            return None
        values = zip(*(_raw(rows, column) for column in self._headers.values()), strict=True)
        return [
            [(name, value) for name, value in zip(self._headers, row, strict=True) if value is not None]
            for row in values
        ]

    def _topics(self, rows: Rows) -> list[str | None] | None:
        if not self._parts:
            return None
        values = list(zip(*(_raw(rows, column) for column in self._parts), strict=True))
        topics = {parts: self._topic(parts) for parts in set(values)}
        return list(map(topics.__getitem__, values))

    def _topic(self, parts: Sequence[bytes | None]) -> str | None:
        if not all(parts):
            return None
        filled = [(part or b"").decode(errors="replace") for part in parts]
        topic = "".join(text + part for text, part in zip(self._texts, [*filled, ""], strict=True))
        return topic if _is_allowed(topic) else None


def _raw(rows: Rows, column: Column) -> list[bytes | None]:
    """Text as its UTF-8, bytes as they are, and anything else as its JSON."""
    is_bytes = column.kind is Kind.BYTES and not column.array

    def raw(cell: bytes) -> bytes | None:
        if cell.startswith(b'"'):
            text = msgspec.json.decode(cell, type=str)
            return b64decode(text) if is_bytes else text.encode()
        if cell.startswith(b"{"):  # in SQLite, a blob in a column of text, or the reverse
            [(label, text)] = msgspec.json.decode(cell, type=dict[str, str]).items()
            return b64decode(text) if label == "base64" else text.encode()
        return None if cell == b"null" else cell

    return list(map(raw, rows.columns[column.name].json()))
