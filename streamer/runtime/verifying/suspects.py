"""The keys under suspicion, in a temporary SQLite database, since every row of a table may be one."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator

import msgspec

from streamer.runtime.verifying.comparison import Row, Suspect
from streamer.runtime.verifying.history import History

SOURCE, TARGET = 1, -1
_BATCH = 500

_TABLES = """
CREATE TABLE scanned (side, hash, key);
CREATE TABLE suspects (identity UNIQUE, source_key, target_key, history, is_touched);
"""
# A side that lacks the row is asked for it in the other side's spelling.
_UNMATCHED = f"""
INSERT INTO suspects (identity, source_key, target_key)
SELECT identity(key), coalesce(max(key) FILTER (WHERE surplus * {SOURCE} > 0), max(key)),
       coalesce(max(key) FILTER (WHERE surplus * {TARGET} > 0), max(key))
FROM (SELECT key, sum(side) AS surplus FROM scanned GROUP BY hash HAVING surplus <> 0)
GROUP BY 1 ORDER BY length(max(key)), max(key)
"""
_HISTORY = msgspec.json.Decoder(History)


class Suspects:
    def __init__(self) -> None:
        self._store = sqlite3.connect("")
        self._store.executescript(_TABLES)

    def __bool__(self) -> bool:
        return self._store.execute("SELECT 1 FROM suspects LIMIT 1").fetchone() is not None

    def add_unmatched(self, rows: Iterable[tuple[int, int, bytes]], identity: Callable[[Row], bytes]) -> None:
        """Of these (side, hash, key) rows, keep the keys of those that the other side has no match for."""
        self._store.create_function("identity", 1, lambda key: identity(_key(key)))
        self._store.executemany("INSERT INTO scanned VALUES (?, ?, ?)", rows)
        self._store.execute(_UNMATCHED)

    def batches(self, wanted: Callable[[History], bool]) -> Iterator[dict[Suspect, History]]:
        """None is empty. The suspects may be changed along the way."""
        query = "SELECT rowid, * FROM suspects WHERE rowid > ? ORDER BY rowid LIMIT ?"
        last = 0
        while rows := self._store.execute(query, (last, _BATCH)).fetchall():
            last, batch = rows[-1][0], {}
            for _, identity, source_key, target_key, stored, is_touched in rows:
                history = _HISTORY.decode(stored) if stored else History()
                if wanted(history := history.touched() if is_touched else history):
                    batch[Suspect(identity, _key(source_key), _key(target_key))] = history
            if batch:
                yield batch

    def touch(self, keys: Iterable[tuple[bytes, Row]]) -> None:
        """Events were sent for these identities. Each comes with its key as the source spells it."""
        self._store.executemany(
            "UPDATE suspects SET is_touched = 1, source_key = ? WHERE identity = ?",
            ((msgspec.json.encode(key)[1:-1], identity) for identity, key in keys),
        )

    def note(self, suspect: Suspect, history: History | None) -> None:
        """None clears the suspect."""
        if history is None:
            self._store.execute("DELETE FROM suspects WHERE identity = ?", (suspect.identity,))
        else:
            self._store.execute(
                "UPDATE suspects SET history = ?, is_touched = 0 WHERE identity = ?",
                (msgspec.json.encode(history), suspect.identity),
            )

    def close(self) -> None:
        self._store.close()


def _key(values: bytes) -> Row:
    return tuple(msgspec.json.decode(b"[%b]" % values))
