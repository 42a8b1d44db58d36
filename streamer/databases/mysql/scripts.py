"""A user's own SQL on MySQL or MariaDB."""

from collections.abc import Mapping
from typing import Any

from streamer.databases.mysql.address import Address
from streamer.databases.mysql.connection import Pool, quote_text
from streamer.databases.sql.placeholders import WITH_BACKSLASHES, filled

_OPAQUE = (WITH_BACKSLASHES, WITH_BACKSLASHES.replace("'", '"'), r"`[^`]*`", r"#[^\n]*")


class MysqlScripts:
    def __init__(self, url: str) -> None:
        self._pool = Pool(Address(url), 1, "SET foreign_key_checks = 1")

    async def run(self, sql: str, values: Mapping[str, str]) -> None:
        """COMMIT goes apart, so that a dead client's statement is rolled back."""
        async with self._pool.connection() as connection:
            await connection.run("BEGIN")
            await connection.run(filled(sql, values, quote_text, *_OPAQUE))
            await connection.run("COMMIT")

    async def first_row(self, sql: str, values: Mapping[str, str]) -> dict[str, Any] | None:
        async with self._pool.connection() as connection:
            result = (await connection.run(filled(sql, values, quote_text, *_OPAQUE)))[0]
        if not result.rows:
            return None
        texts = (None if value is None else value.decode(errors="replace") for value in result.rows[0])
        return {field.name: text for field, text in zip(result.fields, texts, strict=True)}

    async def close(self) -> None:
        self._pool.close()
