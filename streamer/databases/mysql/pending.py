"""Finding rows that are written but not yet committed, with no more than SELECT.

READ UNCOMMITTED shows them, and information_schema.innodb_trx is a stale cache that needs PROCESS. Nothing
that is read here is ever sent.
"""

import asyncio
from dataclasses import replace
from typing import Any

from streamer.core.schema import Column, Kind
from streamer.core.selection import Mark, Select
from streamer.databases.mysql import encode
from streamer.databases.mysql.connection import Pool
from streamer.databases.mysql.statement import MysqlStatement

_STEP = 50_000
_DIRTY = "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; START TRANSACTION; {}; COMMIT"


class Pending:
    def __init__(self, pool: Pool, select: Select) -> None:
        self._pool = pool
        self._select = select
        self._statement = statement = MysqlStatement(select.relation)
        self._order = [statement.columns[name] for name in select.order]
        # Within one tick of a coarse clock, an update leaves a row's place as it was.
        is_whole = select.relation.is_table and _is_coarse(self._order[0])
        compared = [statement.columns[name] for name in select.columns] if is_whole else self._order
        values = (statement.column(one.name) + " * 1e0" * (one.kind is Kind.FLOAT) for one in compared)
        # One by one, since CONCAT gives NULL past max_allowed_packet, and fails on mixed collations.
        self._digests = [f"IFNULL(CRC32({value}), -1)" if is_whole else f"CRC32({value})" for value in values]

    async def first(self) -> Mark | None:
        select = self._select
        if await self._sums_agree():
            return None
        while dirty := await self._rows(replace(select, limit=_STEP), is_dirty=True):
            step = replace(select, until=self._mark(dirty[-1]))
            suspects = set(dirty).difference(await self._rows(step, is_dirty=False))
            # A row that was only changed between the two reads is gone from a third.
            for row in await self._rows(step, is_dirty=True) if suspects else ():
                if row in suspects:
                    return self._mark(row)
            if len(dirty) < _STEP:
                break
            select = replace(select, after=step.until)
        return None

    @property
    def _digest(self) -> str:
        return (
            self._digests[0]
            if len(self._digests) == 1
            else f"CRC32(CONCAT_WS(',', {', '.join(self._digests)}))"
        )

    async def _sums_agree(self) -> bool:
        """The usual case, which the server settles alone. The order of the two reads does not matter."""
        sql = f"SELECT COUNT(*), SUM({self._digest}) {self._statement.scope(self._select)}"
        dirty, committed = await asyncio.gather(self._result(sql, True), self._result(sql, False))
        return bool(dirty.rows == committed.rows)

    async def _rows(self, select: Select, is_dirty: bool) -> Any:
        outputs = ", ".join([*map(self._statement.output, self._order), self._digest])
        sql = f"SELECT {outputs} {self._statement.scope(select)} {self._statement.ending(select)}"
        result = await self._result(sql, is_dirty)
        self._fields = result.fields[:-1]
        return result.rows

    async def _result(self, sql: str, is_dirty: bool) -> Any:
        async with self._pool.connection() as connection:
            results = await connection.run(_DIRTY.format(sql) if is_dirty else sql)
        return results[2 if is_dirty else 0]

    def _mark(self, row: Any) -> Mark:
        return Mark(encode.decode([row[:-1]], self._order, self._fields).values(0, self._select.order))


def _is_coarse(cursor: Column) -> bool:
    return cursor.kind is Kind.DATE or cursor.native.endswith(("(0)", "(1)", "(2)"))
