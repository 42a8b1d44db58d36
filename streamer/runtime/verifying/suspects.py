"""The keys under suspicion, in a temporary SQLite database, since every row of a table may be one."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator

import msgspec

from streamer.runtime.verifying.comparison import Row, Suspect

SOURCE, TARGET = 1, -1
_BATCH = 500

_TABLES = """
CREATE TABLE scanned (side, hash, key);
CREATE TABLE suspects (identity UNIQUE, source_key, target_key, fingerprint);
"""
# A side that lacks the row is asked for it in the other side's spelling.
_UNMATCHED = f"""
INSERT INTO suspects (identity, source_key, target_key)
SELECT identity(key), coalesce(max(key) FILTER (WHERE surplus * {SOURCE} > 0), max(key)),
       coalesce(max(key) FILTER (WHERE surplus * {TARGET} > 0), max(key))
FROM (SELECT key, sum(side) AS surplus FROM scanned GROUP BY hash HAVING surplus <> 0)
GROUP BY 1 ORDER BY length(max(key)), max(key)
"""


class Suspects:
    def __init__(self) -> None:
        self._store = sqlite3.connect("")
        self._store.executescript(_TABLES)

    def __len__(self) -> int:
        return int(self._store.execute("SELECT count(*) FROM suspects").fetchone()[0])

    def add_unmatched(self, rows: Iterable[tuple[int, int, bytes]], identity: Callable[[Row], bytes]) -> None:
        """Of these (side, hash, key) rows, keep the keys of those that the other side has no match for."""
        self._store.create_function("identity", 1, lambda key: identity(_key(key)))
        self._store.executemany("INSERT INTO scanned VALUES (?, ?, ?)", rows)
        self._store.execute(_UNMATCHED)

    def batches(self) -> Iterator[tuple[list[Suspect], list[int | None]]]:
        """The suspects, each with the fingerprint last noted. They may be changed along the way."""
        query = "SELECT rowid, * FROM suspects WHERE rowid > ? ORDER BY rowid LIMIT ?"
        last = 0
        while rows := self._store.execute(query, (last, _BATCH)).fetchall():
            last = rows[-1][0]
            yield [Suspect(row[1], _key(row[2]), _key(row[3])) for row in rows], [row[4] for row in rows]

    def note(self, identity: bytes, fingerprint: int) -> None:
        self._store.execute("UPDATE suspects SET fingerprint = ? WHERE identity = ?", (fingerprint, identity))

    def clear(self, identities: Iterable[bytes]) -> int:
        """Drop these keys, and return how many were suspects."""
        return self._store.executemany("DELETE FROM suspects WHERE identity = ?", zip(identities)).rowcount

    def close(self) -> None:
        self._store.close()


def _key(values: bytes) -> Row:
    return tuple(msgspec.json.decode(b"[%b]" % values))
