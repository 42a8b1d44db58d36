"""An action's exceptions, as entries of the log.

Under the applier's prefix, `head/ID` describes one, `event/ID/N` holds its record in pieces, and
`open/TOPIC/KEY ID` lists it for as long as it is open.
"""

from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace

from streamer.core.apply.kept import Kept, Search, Status
from streamer.core.records import Headers, Partition
from streamer.core.stored import Stored
from streamer.ports.log import Log, Shelf

Changes = dict[tuple[Shelf, str], bytes | None]

_PIECE_BYTES = 256 << 10
_LONGEST_MESSAGE = 4000


class _Head(Stored, frozen=True):
    exception: Kept  # without its record


class _Record(Stored, frozen=True):
    key: bytes | None
    value: bytes | None
    headers: Headers


class ExceptionShelf:
    def __init__(self, log: Log, applier: str) -> None:
        self._log = log
        self._applier = applier

    def added(self, one: Kept) -> Changes:
        record = _Record(one.key, one.value, [(name, value or b"") for name, value in one.headers]).to_bytes()
        return self.revised(one) | {
            self._key(f"event/{one.id:019}/{start:010}"): record[start : start + _PIECE_BYTES]
            for start in range(0, len(record), _PIECE_BYTES)
        }

    def revised(self, one: Kept) -> Changes:
        head = replace(one, key=None, value=None, headers=[], message=one.message[:_LONGEST_MESSAGE])
        listed = b"%d" % one.partition.number if one.status is Status.OPEN else None
        return {
            self._key(f"head/{one.id:019}"): _Head(head).to_bytes(),
            self._key(f"open/{one.partition.topic}/{one.row_key} {one.id}"): listed,
        }

    async def find(self, search: Search) -> list[Kept]:
        ids = set(search.ids or await self._open_ids(search.stream.partition("/")[0], search.row_keys))
        if search.statuses[0] is Status.PARKED or (search.row_keys and not ids):
            return []
        first, last = max(min(ids, default=0), search.after_id + 1), max(ids, default=None)
        found: list[Kept] = []
        async with aclosing(self._entries("head/", f"{first:019}")) as heads:
            async for number, stored in heads:
                if len(found) == search.limit or (last and int(number) > last):
                    break
                if not ids or int(number) in ids:
                    one = _Head.from_bytes(stored, self._naming(int(number))).exception
                    found += [one] if _matches(one, search) else []
        return await self._with_records(found) if search.with_events else found

    async def open_keys(self, topic: str, limit: int) -> list[str]:
        keys: list[str] = []
        async with aclosing(self._entries(f"open/{topic}/")) as listed:
            async for name, _ in listed:
                if len(keys) == limit:
                    break
                keys.append(name.rpartition(" ")[0])
        return keys

    async def open_counts(self) -> Counter[Partition]:
        counts = Counter[Partition]()
        async for name, number in self._entries("open/"):
            counts[Partition(name.partition("/")[0], int(number))] += 1
        return counts

    async def _open_ids(self, topic: str, row_keys: Sequence[str]) -> list[int]:
        if not row_keys:
            return []
        wanted, last, ids = set(row_keys), max(row_keys) + " ~", []
        async with aclosing(self._entries(f"open/{topic}/", min(row_keys))) as listed:
            async for name, _ in listed:
                if name > last:
                    break
                row_key, _space, number = name.rpartition(" ")
                ids += [int(number)] if row_key in wanted else []
        return ids

    async def _with_records(self, found: Sequence[Kept]) -> list[Kept]:
        whole, size = [], 0
        for one in found:
            stored = b"".join([piece async for _, piece in self._entries(f"event/{one.id:019}/")])
            record = _Record.from_bytes(stored, self._naming(one.id))
            whole.append(replace(one, key=record.key, value=record.value, headers=record.headers))
            if (size := size + len(stored)) > Search.MOST_BYTES:
                break
        return whole

    async def _entries(self, folder: str, start: str = "") -> AsyncGenerator[tuple[str, bytes], None]:
        shelf, prefix = self._key(folder)
        async with aclosing(self._log.entries(shelf, prefix, start=prefix + start)) as entries:
            async for key, value in entries:
                yield key.removeprefix(prefix), value

    def _key(self, name: str) -> tuple[Shelf, str]:
        return Shelf.EXCEPTIONS, f"{self._applier}/{name}"

    def _naming(self, number: int) -> str:
        return f"Exception {number} of applier {self._applier!r}"


def _matches(one: Kept, search: Search) -> bool:
    is_there = search.partition in (None, one.partition) and search.stream in ("", one.stream)
    return is_there and one.status in search.statuses
