"""`triggers`: a change table is drained, and the table itself is read only to send it anew."""

import logging
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace

from streamer.core.capture import FORMAT, WHOLE_HISTORY, Capture, Changes
from streamer.core.errors import newer_format
from streamer.core.rows import Rows
from streamer.core.selection import Mark, Select
from streamer.detection.compare import by_keys
from streamer.detection.queue.operations import Page, marked, page_of_changes
from streamer.detection.queue.plan import refuse_start
from streamer.detection.queue.taking import LOCKED, Feed, Taker
from streamer.detection.scratch import Scratch
from streamer.detection.stream import Progress, Round, Stream
from streamer.detection.view import last_mark

logger = logging.getLogger(__name__)

_STEP_ROWS = 100_000  # between steps, the change table gets its turn


class Triggers:
    def __init__(self, stream: Stream, scratch: Scratch, capture: Capture, changes: Changes) -> None:
        self.blocker: str | None = None
        self._stream = stream
        self._view = view = stream.view
        self._poller = capture.poller
        how = changes.acknowledgement
        self._old, self._new = (
            {name: capture.side(side)[name].name for name in view.schema.names} for side in ("old", "new")
        )
        self._own = (*how.write.key, "format", "op")
        columns = dict.fromkeys([*self._own, *how.columns, *self._old.values(), *self._new.values()])
        self._select = Select(changes.relation, tuple(columns), order=how.write.key)
        self._taker = Taker(
            stream, scratch, how, Feed(self._select, self._masked, self._page, self._overtaken)
        )

    @property
    def window_rows(self) -> int:
        return self._taker.pending.rows

    def _masked(self, rows: Rows) -> Rows:
        masked = rows.only(self._own)
        for side in (self._old, self._new):
            cells = self._view.masked(_side(rows, side)).columns
            masked = masked.replacing({stand_in: cells[name] for name, stand_in in side.items()})
        return masked

    def _page(self, rows: Rows) -> Page:
        if (found := max(map(int, set(rows.columns["format"].items)))) > FORMAT:
            raise newer_format(f"The change table of {self._view.schema.qualified_name}", found, FORMAT)
        after, before = _side(rows, self._new), _side(rows, self._old)
        page = page_of_changes(marked(rows.columns["op"]), after, before, self._view.schema.key)
        # A change may be older than the row that a reload has sent.
        return page.repeating(lambda row: True) if self._stream.position.repeating else page

    async def _overtaken(self, page: Page, late: Sequence[int]) -> Page:
        """An old change must not bring back a deleted row. A reload then corrects the values."""
        view, ops = self._view, list(page.ops)
        for row in late:
            key = page.after.only(view.schema.key).take([row])
            if ops[row] != "d" and not [found async for found in view.read(view.select(by_keys(key)))]:
                ops[row] = "d" if ops[row] == "u" else None
        self._stream.update(repeating=True, reloaded=Mark(()))
        rekeyed = [row for row in page.rekeyed if ops[row] == "u"]
        return replace(page, ops=ops, rekeyed=set(rekeyed)).repeating(lambda row: True)

    async def load(self) -> None:
        await self._taker.load()

    async def begin(self, start: str, by_hand: bool = False) -> None:
        stream = self._stream
        refuse_start(start, self._view.schema, takes_rows=False)
        has_sent = stream.position.sequence > 0
        if start == "now" and has_sent:  # only a change that was sent is ever deleted
            logger.warning("recorded_changes_kept", extra={"poller": self._poller})
        if start == "beginning" and (has_sent or not await self._holds_whole_history()):
            await self.resend()
        else:
            await stream.send()

    async def _holds_whole_history(self) -> bool:
        first = replace(self._select, columns=("op",), limit=1)
        return [rows.values(0, ["op"]) async for rows in self._view.source.read(first)] == [(WHOLE_HISTORY,)]

    async def resend(self) -> None:
        self._stream.update(salt=self._stream.position.salt + 1, repeating=True, reloaded=Mark(()))
        await self._stream.send()

    async def poll(self, round: Round) -> Progress:
        stream = self._stream
        progress = await self._taker.take(round)
        self.blocker = LOCKED if progress is Progress.BLOCKED else None
        if progress is not Progress.CAUGHT_UP:
            return progress
        if stream.position.reloaded is not None:
            await self._reload(stream.position.reloaded, round)
            return Progress.MORE
        if stream.position.repeating:
            stream.update(repeating=False)
            await stream.send()
        return progress

    async def _reload(self, after: Mark, round: Round) -> None:
        stream, view, key = self._stream, self._view, self._view.schema.key
        is_stepwise = view.relation.schema.key == key
        select = replace(view.select(order=key), after=after if after.values else None)
        count, most = 0, _STEP_ROWS if is_stepwise else None
        async with aclosing(view.pages(select, indexed=is_stepwise, most=most)) as pages:
            async for rows in pages:
                count += len(rows)
                stream.update(reloaded=last_mark(rows, key))
                await stream.send(view.changes("r", rows))
                if round.stopping.is_set():
                    return
        if count != most:
            stream.update(reloaded=None)
            await stream.send()


def _side(rows: Rows, stand_ins: dict[str, str]) -> Rows:
    return Rows({name: rows.columns[stand_in] for name, stand_in in stand_ins.items()}, len(rows), rows.size)
