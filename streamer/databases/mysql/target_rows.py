"""Writing a page of rows to MySQL, which has no RETURNING and no way to name the key of an upsert.

So a plain INSERT finds its conflicts by failing, and the other verbs lock the rows that they will reach.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from streamer.core.apply.table import Strictness, TargetTable, Verb, Write
from streamer.core.errors import ConstraintError, DataError
from streamer.core.schema import Kind
from streamer.databases.mysql.connection import Connection, qualified, quote_name
from streamer.databases.mysql.errors import classify
from streamer.databases.mysql.target_text import lines, literals, spelled

_KEYS_AT_ONCE = 900  # past a thousand, MariaDB turns a list into a table, and may lose the index
_MATCHED_AT_ONCE = 100
# Strict mode lets these pass as notes: a value was rounded or cut.
_CHANGED_VALUE = frozenset({1264, 1265, 1292, 1366, 1406})
_AT_ROW = re.compile(r" at row (\d+)$")

Indexes = Sequence[int]


@dataclass(frozen=True)
class Dialect:
    has_one_unique_index: bool


class RowWriter:
    """It carries out one Write. Each step takes the indexes of some rows, and returns those that missed."""

    def __init__(self, connection: Connection, table: TargetTable, write: Write) -> None:
        self._connection = connection
        self._table = table
        self._write = write
        self._name = qualified(table.name.namespace, table.name.name).encode()
        self._columns = [quote_name(name).encode() for name in write.names]
        self._width = len(table.key)

    async def run(self) -> Indexes:
        table, write = self._table, self._write
        assert write.verb is not Verb.VET, "only a PLAIN table is vetted, and no MySQL table is one"
        if write.verb is Verb.CLEAR:
            await self._run([b"DELETE FROM " + self._name])
            return []
        names = write.names + table.key if write.verb is Verb.MOVE else write.names
        self._rows = spelled(write.rows, [table.columns[name] for name in names], table.key)
        self._lines = lines(self._rows)
        steps = {Verb.INSERT: self._insert, Verb.UPSERT: self._upsert, Verb.UPDATE: self._update}
        step = steps.get(write.verb, self._delete if write.verb is Verb.DELETE else self._each)
        return [index for some in self._batches() for index in await step(some)]

    def _batches(self) -> Iterator[Indexes]:
        most, start, size = self._connection.statement_bytes // 2, 0, 0
        if sum(map(len, self._lines)) > most:
            for index, line in enumerate(self._lines):
                if size and size + len(line) > most:
                    yield range(start, index)
                    start, size = index, 0
                size += len(line)
        yield range(start, len(self._lines))

    async def _run(self, statements: Sequence[bytes]) -> list[Any]:
        results = await self._connection.run(b";".join(one + b";SHOW WARNINGS" for one in statements))
        for warnings in results[1::2]:
            for _, number, message in warnings.rows:
                if int(number) in _CHANGED_VALUE:
                    raise classify(int(number), message.decode(errors="replace"), "22000")
        return results[::2]

    async def _add(self, indexes: Indexes, or_update: bool = False) -> None:
        columns, values = self._columns, b"),(".join(map(self._lines.__getitem__, indexes))
        sql = b"INSERT INTO %b (%b) VALUES (%b)" % (self._name, b",".join(columns), values)
        if or_update:
            assignments = (b"%b=VALUES(%b)" % (one, one) for one in self._assigned(columns))
            sql += b" ON DUPLICATE KEY UPDATE " + b",".join(assignments)
        try:
            await self._run([sql])
        except DataError as error:
            if (row := _AT_ROW.search(error.cause)) and 0 < int(row[1]) <= len(indexes):
                error.suspect = indexes[int(row[1]) - 1]
                raise _without_row(error) from None
            raise

    def _assigned(self, items: list[bytes]) -> list[bytes]:
        """The key too where it may be spelled anew, as 'a' is by 'A'."""
        keeps_key = self._write.verb is not Verb.MOVE and self._table.strictness < Strictness.WATCHED
        return (items[self._width :] if keeps_key else None) or items

    async def _insert(self, indexes: Indexes) -> Indexes:
        """A statement that fails is undone whole, so it is run again without the keys that exist."""
        try:
            await self._add(indexes)
        except ConstraintError:
            present = await self._present(indexes)
            if self._write.one_by_one and len(indexes) > 1:
                half = len(indexes) // 2
                return [*await self._insert(indexes[:half]), *await self._insert(indexes[half:])]
            if not present:
                raise
            rest = _others(indexes, present)
            return sorted([*present, *(await self._insert(rest) if rest else ())])
        return []

    async def _upsert(self, indexes: Indexes) -> Indexes:
        if self._table.dialect.has_one_unique_index:
            await self._add(indexes, or_update=True)
            return []
        # ON DUPLICATE KEY would overwrite the row that holds another unique value.
        for some in ([index] for index in indexes) if self._write.one_by_one else [indexes]:
            while some := await self._each(await self._insert(some)):
                pass  # somebody deleted them between the two statements
        return []

    async def _update(self, indexes: Indexes) -> Indexes:
        table = self._table
        is_whole = len(self._columns) + len(table.computed) >= len(table.columns)
        is_unseen = table.strictness < Strictness.WATCHED and not self._write.one_by_one
        if not (is_whole and is_unseen and table.dialect.has_one_unique_index):
            return await self._each(indexes)
        if present := await self._present(indexes):
            await self._add(present, or_update=True)
        return _others(indexes, present)

    async def _delete(self, indexes: Indexes) -> Indexes:
        if self._write.one_by_one:
            return await self._each(indexes)
        present = await self._present(indexes)
        for some in _parts(present, _KEYS_AT_ONCE):
            await self._run([b"DELETE FROM %b WHERE %b" % (self._name, self._among(some))])
        return _others(indexes, present)

    async def _each(self, indexes: Indexes) -> Indexes:
        """An UPDATE or a DELETE for each row, many to a round trip."""
        count = max(1, self._connection.statement_bytes // 2 // (sum(map(len, self._columns)) * 2 + 200))
        missed = []
        for some in _parts(indexes, count):
            results = await self._run(list(map(self._statement, some)))
            missed += [index for index, result in zip(some, results, strict=True) if not result.affected_rows]
        return missed

    def _statement(self, index: int) -> bytes:
        cells = literals(self._rows[index])
        match = self._match(cells[-self._width :] if self._write.verb is Verb.MOVE else cells)
        if self._write.verb is Verb.DELETE:
            return b"DELETE FROM %b WHERE %b" % (self._name, match)
        assignments = self._assigned(list(map(b"=".join, zip(self._columns, cells, strict=False))))
        return b"UPDATE %b SET %b WHERE %b" % (self._name, b",".join(assignments), match)

    def _match(self, cells: Sequence[bytes]) -> bytes:
        return b" AND ".join(map(b"=".join, zip(self._columns[: self._width], cells, strict=False)))

    def _among(self, indexes: Indexes) -> bytes:
        keys = [self._rows[index][: self._width] for index in indexes]
        if self._width == 1:
            return b"%b IN (%b)" % (self._columns[0], b",".join(lines(keys)))
        # MariaDB uses no index for a list of rows in a DELETE.
        return b" OR ".join(self._match(literals(key)) for key in keys)

    async def _present(self, indexes: Indexes) -> list[int]:
        """Those whose keys exist. They stay locked."""
        key = [self._table.columns[name] for name in self._table.key]
        is_plain = all(column.kind is Kind.INTEGER and "int" in column.native for column in key)
        present = []
        for some in _parts(indexes, _KEYS_AT_ONCE if is_plain else _MATCHED_AT_ONCE):
            if is_plain:
                found = await self._locked(b",".join(self._columns[: self._width]), some)
                present += [index for index in some if self._rows[index][: self._width] in found]
            else:  # only the server knows which spellings are equal
                cases = (
                    b"WHEN %b THEN %d" % (self._match(literals(self._rows[i][: self._width])), i)
                    for i in some
                )
                present += sorted(
                    index for (index,) in await self._locked(b"CASE %b END" % b" ".join(cases), some)
                )
        return present

    async def _locked(self, numbers: bytes, indexes: Indexes) -> set[tuple[int, ...]]:
        sql = b"SELECT %b FROM %b WHERE %b FOR UPDATE" % (numbers, self._name, self._among(indexes))
        [result] = await self._run([sql])
        return {tuple(map(int, row)) for row in result.rows}


def _without_row(error: DataError) -> DataError:
    """A row's number in our statement means nothing to the user."""
    plain = type(error)(_AT_ROW.sub("", error.cause), error.sqlstate)
    plain.suspect = error.suspect
    return plain


def _others(indexes: Indexes, some: Indexes) -> list[int]:
    return sorted(set(indexes).difference(some))


def _parts(indexes: Indexes, size: int) -> Iterator[Indexes]:
    return (indexes[start : start + size] for start in range(0, len(indexes), size))
