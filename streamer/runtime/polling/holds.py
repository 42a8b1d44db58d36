"""Moving a position while its poller runs elsewhere.

The command takes the poller's lease, so the two can never both write. A note tells the poller to stand aside
rather than claim the lease back, and when to take up the new position.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager

from streamer.core.errors import FencedError
from streamer.ports.log import Log, Shelf
from streamer.runtime.polling.tables import poller_address
from streamer.runtime.task import Run
from streamer.runtime.waiting import background, first_of

_RENEW_EVERY = 3.0
_LAPSES_AFTER = 10.0  # without a renewal, since the command may have been killed
_HELD = b"held "


def _note(poller: str) -> str:
    return f"hold/{poller_address(poller)}"


@asynccontextmanager
async def holding(log: Log, poller: str) -> AsyncIterator[None]:
    async def renew() -> None:
        while True:
            await asyncio.sleep(_RENEW_EVERY)
            await log.post(_note(poller), _HELD + b"%d" % time.time_ns())

    await log.post(_note(poller), _HELD + b"%d" % time.time_ns())
    try:
        async with background(renew()):
            yield
    finally:
        await log.post(_note(poller), b"released %d" % time.time_ns())


async def heeding_holds(
    log: Log, poller: str, run: Run, work: Callable[[], Coroutine[None, None, None]]
) -> None:
    """Do `work` while there is no hold, and start it afresh after each."""
    lapsed = None
    while not run.stopping.is_set():
        note = await _read(log, poller)
        is_held = note is not None and note.startswith(_HELD) and note != lapsed
        try:
            await first_of(run.pause(_LAPSES_AFTER) if is_held else work(), _changed(log, poller, note))
        except FencedError:
            if await _read(log, poller) == note:
                raise
        lapsed = note


async def _read(log: Log, poller: str) -> bytes | None:
    async with aclosing(log.entries(Shelf.NOTES, _note(poller))) as notes:
        return {key: value async for key, value in notes}.get(_note(poller))


async def _changed(log: Log, poller: str, note: bytes | None) -> None:
    async with aclosing(log.watch(_note(poller))) as changes:
        async for notes in changes:
            if notes.get(_note(poller)) != note:
                return
