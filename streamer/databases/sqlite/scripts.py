"""A user's own SQL on SQLite."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamer.databases.sql.placeholders import filled
from streamer.databases.sqlite.connection import briefly

_OPAQUE = (r"`[^`]*`", r"\[[^\]]*\]")


class SqliteScripts:
    def __init__(self, path: Path) -> None:
        self._path = path

    async def run(self, sql: str, values: Mapping[str, str]) -> None:
        async with briefly(self._path) as connection:
            await connection.executescript(f"BEGIN IMMEDIATE; {filled(sql, values, _quote, *_OPAQUE)}")
            await connection.commit()

    async def first_row(self, sql: str, values: Mapping[str, str]) -> dict[str, Any] | None:
        async with briefly(self._path) as connection, connection.execute(sql, dict(values)) as cursor:
            row = await cursor.fetchone()
            return (
                None if row is None else dict(zip((one[0] for one in cursor.description), row, strict=True))
            )

    async def close(self) -> None:
        """Nothing stays open between calls."""


def _quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
