"""The row memory: each sent row's key and hash. The log holds its deltas, and a scratch file its sum.

A delta is a JSON object from a row's hash to its key, such as {"9f2c":[7]}, where an empty hash forgets the
key. SQLite takes one whole, as one parameter, so no Python runs for a row.
"""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from itertools import count, repeat
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from streamer.core.errors import newer_format
from streamer.core.rows import Cells, Rows, fill
from streamer.detection.scratch import Scratch
from streamer.detection.stream import Stream

PART = "rows"
_FORMAT = 1  # an entry is this number, a space and a delta
_ENTRY_BYTES = 400_000
_FORGOTTEN_AT_ONCE = 10_000
_SLACK_ROWS = 100_000
_SLACK_ENTRIES = 2000

Memory = dict[tuple[str, int], bytes | None]


@dataclass(frozen=True)
class Compared:
    new: Sequence[int]  # indexes of rows
    changed: Sequence[int]
    pairs: list[bytes]  # each row's part of a delta


class RowMemory:
    def __init__(self, stream: Stream, scratch: Scratch, part: str = PART, key: tuple[str, ...] = ()) -> None:
        self._stream = stream
        self._part = part
        self._key = key or stream.view.schema.key
        self._scratch = scratch
        self._table = scratch.new_name()
        self._is_made = False
        self._entries: list[int] = []  # the numbers of those in the log
        self._logged_rows = 0
        self._matched = 0  # remembered keys that the current pass has met
        self.rows = 0

    async def _run(self, sql: str, *parameters: object) -> list[Any]:
        if not self._is_made:
            self._is_made = True
            await self._run("CREATE TABLE {t} (key TEXT PRIMARY KEY, hash TEXT) WITHOUT ROWID")
            await self._run("CREATE TABLE {t}_met (delta BLOB)")
        return await self._scratch.run(sql.replace("{t}", self._table), *parameters)

    async def load(self) -> None:
        async with aclosing(self._stream.remembered(self._part)) as entries:
            async for number, entry in entries:
                version, _, delta = entry.partition(b" ")
                if int(version) > _FORMAT:
                    raise newer_format("The row memory", int(version), _FORMAT)
                self._entries.append(number)
                self._logged_rows += delta.count(b'":[')
                await self._apply(delta)
        if self._entries:
            [(self.rows,)] = await self._run("SELECT count(*) FROM {t}")

    async def _apply(self, delta: bytes) -> None:
        pairs = "FROM json_each(CAST(? AS TEXT))"
        if delta.startswith(b'{"":'):
            await self._run(f"DELETE FROM {{t}} WHERE key IN (SELECT value {pairs})", delta)
        else:
            await self._run(f"REPLACE INTO {{t}} SELECT value, key {pairs}", delta)

    def _key_pattern(self, rows: Rows) -> tuple[bytes, list[Sequence[bytes]]]:
        key = rows.only(self._key)
        return b"[%b]" % b",".join(cells.pattern for cells in key.columns.values()), key.items()

    def keys(self, rows: Rows) -> list[bytes]:
        pattern, items = self._key_pattern(rows)
        return fill(pattern, *items)

    async def compare(self, rows: Rows, in_pass: bool = False) -> Compared:
        hashes = list(map(xxh3_64_intdigest, rows.objects(), repeat(self._stream.position.salt)))
        pattern, items = self._key_pattern(rows)
        pairs = fill(b'"%x":' + pattern, hashes, *items)
        delta = _delta(pairs)
        if in_pass:
            self._matched += len(rows)
            await self._run("INSERT INTO {t}_met VALUES (?)", delta)
        [(known, new, changed)] = await self._run(
            "SELECT count(m.hash), group_concat(j.key) FILTER (WHERE m.hash IS NULL), "
            "group_concat(j.key) FILTER (WHERE m.hash <> j.key) "
            "FROM json_each(CAST(? AS TEXT)) AS j LEFT JOIN {t} AS m ON m.key = j.value",
            delta,
        )
        if not known:
            return Compared(range(len(rows)), (), pairs)
        return Compared(_indexes(new, hashes), _indexes(changed, hashes), pairs)

    async def remember(self, compared: Compared) -> Memory:
        """What is returned must be sent with the rows' events."""
        self.rows += len(compared.new)
        if len(compared.new) == len(compared.pairs):
            return await self._record(compared.pairs)
        return await self._record([compared.pairs[index] for index in (*compared.new, *compared.changed)])

    async def forget(self, keys: Sequence[bytes]) -> Memory:
        """Each key must be remembered."""
        self.rows -= len(keys)
        return await self._record([b'"":' + key for key in keys])

    async def clear(self) -> Memory:
        outdated, self._entries, self._logged_rows, self.rows = self._entries, [], 0, 0
        if outdated:
            await self._run("DELETE FROM {t}")
        return {(self._part, number): None for number in outdated}

    async def _record(self, pairs: Sequence[bytes], cached: bool = False) -> Memory:
        memory: Memory = {}
        self._logged_rows += len(pairs)
        for delta in _deltas(pairs):
            self._entries.append(self._entries[-1] + 1 if self._entries else 1)
            memory[self._part, self._entries[-1]] = b"%d %b" % (_FORMAT, delta)
            if not cached:
                await self._apply(delta)
        return memory

    async def start_pass(self) -> None:
        self._matched = 0
        if self._is_made:
            await self._run("DELETE FROM {t}_met")

    async def unmet(self, batch: int) -> AsyncGenerator[Rows, None]:
        """The remembered keys that the pass did not meet."""
        if self._matched == self.rows:
            return
        await self._run("DROP TABLE IF EXISTS {t}_unmet")
        await self._run(
            "CREATE TABLE {t}_unmet AS SELECT key FROM {t} "
            "EXCEPT SELECT j.value FROM {t}_met, json_each(CAST(delta AS TEXT)) AS j"
        )
        names = self._key
        for start in count(0, batch):
            [(keys,)] = await self._run(
                "SELECT group_concat(key) FROM {t}_unmet WHERE rowid > ?1 AND rowid <= ?1 + ?2", start, batch
            )
            if keys is None:
                return
            # As raw JSON, so that a `d` has the very key bytes of the row's other events.
            rows = msgspec.json.decode(f"[{keys}]", type=list[list[msgspec.Raw]])
            columns = (Cells(list(map(bytes, cells))) for cells in zip(*rows, strict=True))
            yield Rows(dict(zip(names, columns, strict=True)), len(rows))

    async def forget_unmet(self) -> None:
        """End a pass that reports no deletes."""
        async with aclosing(self.unmet(_FORGOTTEN_AT_ONCE)) as batches:
            async for keys in batches:
                await self._stream.send(memory=await self.forget(self.keys(keys)))
        await self.compact()

    async def compact(self) -> None:
        """Replace the deltas by their sum, once they are mostly outdated. A crash loses nothing."""
        if (
            self._logged_rows <= 2 * self.rows + _SLACK_ROWS
            and len(self._entries) <= self.rows // 100 + _SLACK_ENTRIES
        ):
            return
        outdated, self._logged_rows, last = list(self._entries), 0, ""
        sql = "SELECT key, CAST(printf('\"%s\":%s', hash, key) AS BLOB) FROM {t} WHERE key > ? ORDER BY key"
        while found := await self._run(sql + " LIMIT 10000", last):
            last = found[-1][0]
            await self._stream.send(memory=await self._record([pair for _, pair in found], cached=True))
        await self._stream.send(memory={(self._part, number): None for number in outdated})
        del self._entries[: len(outdated)]


def _delta(pairs: Sequence[bytes]) -> bytes:
    return b"{%b}" % b",".join(pairs)


def _deltas(pairs: Sequence[bytes]) -> Iterator[bytes]:
    if not pairs:
        return
    delta = _delta(pairs)
    if len(delta) <= _ENTRY_BYTES or len(pairs) == 1:
        yield delta
    else:
        yield from _deltas(pairs[: len(pairs) // 2])
        yield from _deltas(pairs[len(pairs) // 2 :])


def _indexes(listed: str | None, hashes: Sequence[int]) -> list[int]:
    if listed is None:
        return []
    wanted = set(map(int, listed.split(","), repeat(16)))
    return [index for index, value in enumerate(hashes) if value in wanted]
