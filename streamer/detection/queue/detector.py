"""`drain`, `flag` and `eim`."""

from dataclasses import replace

from streamer.core.errors import StopError
from streamer.core.events import Op
from streamer.detection.pacing import Pace
from streamer.detection.queue.leaving import Leaver
from streamer.detection.queue.operations import page_of
from streamer.detection.queue.plan import QueuePlan, refuse_start
from streamer.detection.queue.taking import LOCKED, Feed, Taker
from streamer.detection.scratch import Scratch
from streamer.detection.stream import Progress, Round, Stream

_SHARE_OF_TIME = 0.2  # for looking through a table that may have nothing new


class Queue:
    def __init__(self, stream: Stream, scratch: Scratch, queue: QueuePlan) -> None:
        self.blocker: str | None = None
        self._stream = stream
        self._queue = queue
        self._taker = None if queue.taken is None else _taker(stream, scratch, queue)
        self._leaver = None if queue.left is None else Leaver(stream, scratch, queue, queue.left)
        share = 1.0 if stream.plan.settings.every else _SHARE_OF_TIME
        self._taking, self._comparing = Pace(share=share), Pace(share=share)
        self._has_taken = self._is_in_backlog = False

    @property
    def window_rows(self) -> int:
        return self._taker.pending.rows if self._taker else 0

    async def load(self) -> None:
        if self._taker:
            await self._taker.load()
        if self._leaver:
            await self._leaver.load()

    async def begin(self, start: str, by_hand: bool = False) -> None:
        stream = self._stream
        refuse_start(start, stream.view.schema, takes_rows=self._taker is not None)
        stream.update(
            salt=stream.position.salt + 1, repeating=start != "now" and stream.position.sequence > 0
        )
        if self._leaver and start == "now":
            stream.silent = True
            await self._leaver.compare()
            stream.silent = False
        await stream.send()

    async def resend(self) -> None:
        await self.begin("beginning")

    async def poll(self, round: Round) -> Progress:
        stream, progress = self._stream, Progress.CAUGHT_UP
        if self._taker and (self._has_taken or round.once or self._taking.is_due()):
            progress = await self._take(self._taker, round)
        if self._leaver and progress is Progress.CAUGHT_UP:
            progress = await self._compare(self._leaver, round)
        if progress is Progress.CAUGHT_UP and stream.position.repeating:
            stream.update(repeating=False)
            await stream.send()
        return progress

    async def _take(self, taker: Taker, round: Round) -> Progress:
        """Only a read that found nothing earns a rest."""
        sent = self._stream.position.sequence
        with self._taking.working():
            if not self._is_in_backlog:
                await self._stop_at_error_limit()
            progress = await taker.take(round)
        self._taking.done()
        self._is_in_backlog = progress is not Progress.CAUGHT_UP
        self._has_taken = self._is_in_backlog or self._stream.position.sequence != sent
        self.blocker = LOCKED if progress is Progress.BLOCKED else None
        return progress

    async def _compare(self, leaver: Leaver, round: Round) -> Progress:
        commits = self._stream.commits(await self._stream.probe(round.probe_age))
        if not (round.once or self._comparing.is_due(commits)):
            return Progress.CAUGHT_UP
        with self._comparing.working():
            await self._stop_at_error_limit()
            if not await leaver.compare(round):
                return Progress.MORE
        self._comparing.done(commits)
        return Progress.CAUGHT_UP

    async def _stop_at_error_limit(self) -> None:
        if self._queue.erroneous is None:
            return
        view, limit = self._stream.view, self._stream.plan.settings.error_count_limit
        last = replace(
            view.select(*self._queue.erroneous), columns=view.schema.key, offset=limit - 1, limit=1
        )
        if [rows async for rows in view.read(last)]:
            raise StopError(
                f"{view.schema.qualified_name} has {limit} or more erroneous rows, which is its "
                "`error_count_limit`.",
                "Mend or delete them, or raise the limit. Then start the poller again.",
            )


def _taker(stream: Stream, scratch: Scratch, queue: QueuePlan) -> Taker:
    view, how = stream.view, queue.acknowledgement
    assert how and queue.taken is not None
    kept = tuple(dict.fromkeys([*view.columns, *filter(None, [queue.operation])]))
    select = replace(
        view.select(*queue.taken, order=queue.order),
        relation=how.relation,
        columns=tuple(dict.fromkeys([*kept, *how.columns])),
    )
    op: Op = "c" if stream.plan.method == "drain" else "r"
    feed = Feed(
        select,
        masked=lambda rows: view.masked(rows.only(kept)),
        page=lambda rows: page_of(rows, view.schema.names, queue.operation, op),
    )
    return Taker(stream, scratch, how, feed)
