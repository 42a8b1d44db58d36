"""The log's SQLite file: its format, its two connections, and what its errors mean."""

import asyncio
import errno
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from streamer.core.errors import UnavailableError, UserError, newer_format

T = TypeVar("T")

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"Strm")
_BUSY_SECONDS = 5.0

_TABLES = (
    "topics (name TEXT PRIMARY KEY, first_offset INTEGER NOT NULL, end_offset INTEGER NOT NULL)",
    """pages (id INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT NOT NULL, end_offset INTEGER NOT NULL,
        appended_at REAL NOT NULL, size INTEGER NOT NULL, records BLOB NOT NULL,
        UNIQUE (topic, end_offset))""",
    """entries (deployment TEXT, shelf TEXT, key TEXT, value BLOB NOT NULL,
        PRIMARY KEY (deployment, shelf, key))""",
    "owners (deployment TEXT, name TEXT, epoch INTEGER NOT NULL, PRIMARY KEY (deployment, name))",
    "progress (topic TEXT, group_id TEXT, next_offset INTEGER NOT NULL, PRIMARY KEY (topic, group_id))",
    "subscriptions (group_id TEXT, pattern TEXT, PRIMARY KEY (group_id, pattern))",
    "members (id INTEGER PRIMARY KEY AUTOINCREMENT, group_id TEXT NOT NULL, seen_at REAL NOT NULL)",
)


class LogFile:
    """Each transaction is one call on a thread, so a cancelled task never leaves the file locked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Two threads, so that reading goes on while a write waits for the lock or the disk.
        self._reading = _Session(path)
        self._writing = _Session(path)

    async def read(self, work: Callable[[sqlite3.Connection], T], if_absent: T) -> T:
        """Run `work` on one snapshot. A log that does not exist yet is not created."""
        return await self._reading.run(self._reading.read, work, if_absent)

    async def rows(self, query: str, *parameters: object) -> list[Any]:
        return await self.read(lambda db: db.execute(query, parameters).fetchall(), [])

    async def write(self, work: Callable[[sqlite3.Connection], T], durable: bool = True) -> T:
        """Run `work` in one transaction. A power cut may undo one that is not `durable`."""
        return await self._writing.run(self._writing.write, work, durable)

    async def close(self) -> None:
        for session in (self._reading, self._writing):
            await session.run(session.disconnect)


class _Session:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "streamer-log")
        self._db: sqlite3.Connection | None = None
        self._is_ours = False

    async def run(self, call: Callable[..., T], *arguments: object) -> T:
        with _classified(self._path):
            return await asyncio.get_running_loop().run_in_executor(self._thread, call, *arguments)

    def read(self, work: Callable[[sqlite3.Connection], T], if_absent: T) -> T:
        if self._db is None and not self._path.exists():
            return if_absent
        with self._connect() as db:
            db.execute("BEGIN")
            return work(db) if self._is_laid_out(db) else if_absent

    def write(self, work: Callable[[sqlite3.Connection], T], durable: bool) -> T:
        with self._db or self._connect_for_writing() as db:
            db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            db.execute("BEGIN IMMEDIATE")
            if not self._is_laid_out(db):
                _lay_out(db)
            return work(db)

    def disconnect(self) -> None:
        if self._db is not None:
            self._db.close()
            self._db, self._is_ours = None, False

    def _connect(self) -> sqlite3.Connection:
        self._db = self._db or sqlite3.connect(self._path, _BUSY_SECONDS, isolation_level=None)
        return self._db

    def _connect_for_writing(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        db = self._connect()
        try:
            if not self._is_laid_out(db):
                _set_file_modes(db)
            db.execute("PRAGMA journal_size_limit = 16777216")
            db.execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync stops at the drive's cache
        except BaseException:
            self.disconnect()
            raise
        return db

    def _is_laid_out(self, db: sqlite3.Connection) -> bool:
        """Asked in every transaction, since a newer release may upgrade the file under a running process."""
        if self._is_ours and db.execute("PRAGMA user_version").fetchone() == (FORMAT,):
            return True
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise damaged(self._path, "another program wrote it")
        if version > FORMAT:
            raise newer_format(f"The log at {self._path}", version, FORMAT)
        self._is_ours = bool(tables)
        return self._is_ours


def _set_file_modes(db: sqlite3.Connection) -> None:
    # SQLite skips its busy timeout when two processes switch one file to WAL at the same moment.
    give_up_at = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA auto_vacuum = FULL")  # trimming then gives space back
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                raise
            time.sleep(0.01)


def _lay_out(db: sqlite3.Connection) -> None:
    for table in _TABLES:
        db.execute(f"CREATE TABLE {table}")
    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT}")


def damaged(path: Path, reason: object) -> UserError:
    return UserError(
        f"The log at {path} cannot be read: {reason}. It was left untouched.",
        "Restore it from a backup, or move its folder away to start a new log.",
    )


@contextmanager
def _classified(path: Path) -> Iterator[None]:
    not_writable = f"Check that {path.parent} is a folder that this user may write to."
    try:
        yield
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
        if code.startswith(("NOTADB", "CORRUPT")):
            raise damaged(path, error) from None
        if code.startswith(("READONLY", "CANTOPEN", "PERM")):
            raise UserError(f"The log at {path}: {error}.", not_writable) from None
        way_out = "Check the free space on its disk." if code.startswith(("FULL", "IOERR")) else ""
        raise UnavailableError(f"The log at {path}: {error}.", way_out) from None
    except OSError as error:
        kind = UnavailableError if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO) else UserError
        raise kind(f"The log at {path}: {error.strerror}.", not_writable) from None
