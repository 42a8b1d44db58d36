"""Blocking connections, each on a thread of its own, and what their errors mean."""

import asyncio
import logging
import re
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

import sqlalchemy
from sqlalchemy import Connection, exc
from sqlalchemy.pool import NullPool

from streamer.core.errors import ConfigError, StreamerError, TableError, UnavailableError, UserError
from streamer.core.secrets import without_passwords
from streamer.databases.generic.firebird import Firebird
from streamer.databases.generic.flavour import Flavour
from streamer.databases.generic.mssql import SqlServer
from streamer.databases.generic.oracle import Oracle
from streamer.databases.sql.pool import LockedError, OnDemand

T = TypeVar("T")

_FLAVOURS: dict[str, Flavour] = {"firebird": Firebird(), "mssql": SqlServer(), "oracle": Oracle()}
_PACKAGES = {"firebird": "sqlalchemy-firebird"}
_ODBC_PASSWORD = re.compile(r"(?i)\b(?:pwd|password)=(\{.*?\}|[^;]+)")

# A column of a type that it does not know is read all the same.
warnings.filterwarnings("ignore", "Did not recognize type|Unknown type", exc.SAWarning)
# It logs a traceback for each broken connection that it closes, and we report those ourselves.
logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)


class Database:
    """What a URL names. Nothing connects yet."""

    def __init__(self, text: str) -> None:
        try:
            url = sqlalchemy.make_url(text)
        except (exc.ArgumentError, ValueError):
            raise _malformed() from None
        if "@" in f"{url.host}{url.database}":
            raise _malformed()
        self.kind = url.get_backend_name()
        self.flavour = _FLAVOURS.get(self.kind) or Flavour()
        self.product = self.flavour.name or self.kind
        self.name = url.database or str(url.query.get("service_name", ""))
        self.location = f"{url.host or ''}{f':{url.port}' if url.port else ''}/{self.name}"
        options = ";".join(f"{name}={value}" for name, value in url.query.items())
        self._secrets = list(filter(None, [url.password, *_ODBC_PASSWORD.findall(options)]))
        try:
            self.engine = sqlalchemy.create_engine(self.flavour.url(url), poolclass=NullPool)
        except (ImportError, exc.NoSuchModuleError) as error:
            package = _PACKAGES.get(self.kind) or getattr(error, "name", None)
            raise ConfigError(
                f"The driver for {url.drivername}:// cannot be loaded: {error}.",
                f"Run: pip install {package}" if package else "Check its name in the URL, and install it.",
            ) from None
        except (exc.ArgumentError, TypeError, ValueError) as error:
            raise ConfigError(f"SQLAlchemy refused the URL: {self.words(error)}.", "Mend it.") from None

    def words(self, error: BaseException) -> str:
        """The driver's own, without the statement and its values."""
        words = str(getattr(error, "orig", None) or error)
        for secret in self._secrets:
            words = words.replace(secret, "***")
        return without_passwords(" ".join(words.split())).rstrip(".")


def _malformed() -> ConfigError:
    return ConfigError(
        "A database's URL is malformed.",
        "Write DIALECT+DRIVER://USER@HOST:PORT/DATABASE, with any password after the user and a colon. "
        "Percent-encode any of @ / ? # % in it.",
    )


class Session:
    """A call that hangs cannot be interrupted, so the thread is a daemon, which holds up no exit."""

    def __init__(self, database: Database, is_writer: bool) -> None:
        self._database = database
        self._is_writer = is_writer
        self._connection: Connection | None = None
        self._jobs: SimpleQueue[tuple[Callable[[Connection], Any], Future[Any]] | None] = SimpleQueue()
        self.ended: Future[None] = Future()
        self.ended.set_running_or_notify_cancel()
        threading.Thread(target=self._serve, daemon=True).start()

    async def call(self, job: Callable[[Connection], T]) -> T:
        result: Future[T] = Future()
        self._jobs.put((job, result))
        return await asyncio.wrap_future(result)

    def end(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        for job, result in iter(self._jobs.get, None):
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(job(self._connection or self._connect()))
                except Exception as error:
                    result.set_exception(error if isinstance(error, StreamerError) else self._classify(error))
        with suppress(Exception):
            if self._connection:
                self._connection.close()
        self.ended.set_result(None)

    def _connect(self) -> Connection:
        database = self._database
        try:
            self._connection = database.engine.connect()
        except Exception as error:
            where, words = f"{database.product} at {database.location}", database.words(error)
            if isinstance(error, TypeError):
                raise ConfigError(f"The driver for {where} refused the URL: {words}.", "Mend it.") from None
            if re.search(database.flavour.login_errors, str(getattr(error, "orig", ""))):
                raise UserError(
                    f"{where} refused the login: {words}.", "Check the user, the password and the database."
                ) from None
            raise UnavailableError(
                f"Cannot reach {where}: {words}.", "Check the URL, and that it is up."
            ) from None
        database.flavour.set_up(self._connection, self._is_writer)
        self._connection.commit()
        return self._connection

    def _classify(self, error: Exception) -> StreamerError:
        """Drivers disagree on their classes of error, so we try whether the connection still works."""
        database = self._database
        words = f"{database.product}: {database.words(error)}."
        if re.search(database.flavour.lock_errors, words):
            return LockedError(words)
        try:
            assert self._connection and not self._connection.invalidated
            self._connection.rollback()
            database.flavour.clock(self._connection)
        except Exception:
            return UnavailableError(f"The connection failed. {words}")
        return TableError(words, "Check the poller's SQL, the table, and the user's grants.")


class Sessions(OnDemand[Session]):
    def __init__(self, database: Database, size: int, is_writer: bool = False) -> None:
        super().__init__(size)
        self._database = database
        self._is_writer = is_writer

    async def _connect(self) -> Session:
        return Session(self._database, self._is_writer)

    def _is_usable(self, connection: Session) -> bool:
        return True

    def _end(self, connection: Session) -> None:
        connection.end()

    async def call(self, job: Callable[[Connection], T]) -> T:
        """In a transaction of its own, which is rolled back."""
        async with self.connection() as session:
            result = await session.call(job)
            await session.call(Connection.rollback)
        return result

    async def aclose(self) -> None:
        """Some drivers crash if the process ends while they are logging out."""
        endings = [asyncio.wrap_future(session.ended) for session in self._idle]
        self.close()
        if endings:
            await asyncio.wait(endings, timeout=2)
