"""A query with no cursor column: %%EIO_LAST_POLL%% is the database's time at the last run that found rows."""

from contextlib import aclosing
from dataclasses import replace

from streamer.core import clock
from streamer.core.errors import ConfigError
from streamer.core.position import CursorState
from streamer.detection.stream import Progress, Round, Stream


class LastRun:
    window_rows = 0
    blocker: str | None = None

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    async def load(self) -> None:
        """The position is all its state."""

    async def begin(self, start: str, by_hand: bool = False) -> None:
        if start in ("beginning", "now"):
            value = await self._now() if start == "now" else None
        elif moment := clock.parse_time(start):
            value = clock.run_time(moment, (await self._stream.probe(0)).utc_offset)
        else:
            raise ConfigError(f"{start!r} is not a time.", "Write it like 2018-08-01 00:00:00.000.")
        self._stream.update(last_run=value, cursor=CursorState(by_hand=by_hand))
        await self._stream.send()

    async def resend(self) -> None:
        await self.begin(self._stream.plan.settings.start)

    async def _now(self) -> str:
        probe = await self._stream.probe(0)
        return clock.run_time(clock.at(probe.now), probe.utc_offset)

    async def poll(self, round: Round) -> Progress:
        stream, view = self._stream, self._stream.view
        started = await self._now()
        select = replace(
            view.select(), last_poll=(clock.RUN_TIME, stream.position.last_run or clock.FIRST_RUN)
        )
        held = None  # the last page waits, to commit with the new time
        async with aclosing(view.read(select)) as pages:
            async for rows in pages:
                if held:
                    await stream.send(view.changes("r", held))
                held = rows
        if held:
            stream.update(last_run=started, cursor=CursorState())
            await stream.send(view.changes("r", held))
        return Progress.CAUGHT_UP
