"""Connections made on demand.

The drivers' own pools cost a round trip at each release, and that release hangs on a silent network.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from typing import Generic, TypeVar

from streamer.core.errors import DataError, UnavailableError, UserError

C = TypeVar("C")


class LockedError(UnavailableError):
    """Another session's lock was in the way."""


class OnDemand(ABC, Generic[C]):
    def __init__(self, size: int) -> None:
        self._free = asyncio.Semaphore(size)
        self._idle: list[C] = []

    @abstractmethod
    async def _connect(self) -> C: ...

    @abstractmethod
    def _is_usable(self, connection: C) -> bool: ...

    @abstractmethod
    def _end(self, connection: C) -> None:
        """It never waits or raises."""

    def _classified(self) -> AbstractContextManager[None]:
        return nullcontext()

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[C]:
        """Its errors are classified. Any error or cancellation ends it, and its transaction."""
        async with self._free:
            while self._idle and not self._is_usable(self._idle[-1]):
                self._end(self._idle.pop())
            connection = self._idle.pop() if self._idle else await self._connect()
            try:
                with self._classified():
                    yield connection
            except BaseException as error:
                self._end(connection)
                if not isinstance(error, DataError | UserError):
                    self.close()  # whatever silenced this one has probably silenced the rest
                raise
            self._idle.append(connection)

    def close(self) -> None:
        while self._idle:
            self._end(self._idle.pop())
