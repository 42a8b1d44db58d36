"""The right to apply one partition, and the transactions made under it."""

import logging
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from streamer.core.apply.batch import Batch, Route
from streamer.core.apply.decode import Source
from streamer.core.apply.kept import Search, Status, reread
from streamer.core.apply.progress import Hold, Progress, Standing
from streamer.core.errors import FencedError
from streamer.core.records import Partition
from streamer.ports.log import Log
from streamer.ports.target import Target, Transaction
from streamer.runtime.applying.halts import Halts
from streamer.runtime.applying.posting import Outcome, Posting
from streamer.runtime.applying.routing import Router
from streamer.runtime.applying.transactions import reading, writing
from streamer.runtime.applying.watchlist import Watchlist
from streamer.runtime.task import Report, Run

logger = logging.getLogger(__name__)

_PARKED_AT_ONCE = 500


@dataclass(frozen=True)
class Shared:
    """What the lanes of one run have in common."""

    report: Report
    run: Run
    target: Target
    log: Log
    router: Router
    halts: Halts


@dataclass(frozen=True, slots=True)
class Ready:
    """A batch, and the offsets from `start` to before `end` that it stands for."""

    partition: Partition
    start: int
    end: int
    batch: Batch
    source: Source  # of its last event
    appended_at: float


@dataclass(frozen=True)
class Retried:
    settled: int  # how many events are no longer parked
    first_deadline: datetime | None  # of those that are


class Owner:
    def __init__(self, shared: Shared, partition: Partition, epoch: int, progress: Progress) -> None:
        self._shared = shared
        self._name = shared.report.name
        self._epoch = epoch
        self._retried_to = 0
        # While we were away, the event that a parked one waits for could not be applied either.
        self._waits_from = datetime.min.replace(tzinfo=UTC) if shared.run.once else datetime.now(UTC)
        self.partition = partition
        self.progress = progress
        self.appended_at = 0.0

    async def apply(self, ready: Ready, watchlist: Watchlist) -> Ready | None:
        """Rows, exceptions, counts, halts and offsets commit together. Return the rest of a cut page."""
        began, batch, page = time.monotonic(), ready.batch, ready.batch.page
        async with self._transaction() as (transaction, standings):
            await watchlist.refresh(transaction)
            skipped = self._shared.halts.paused() | self.progress.passed_over(ready.start)
            posting = Posting(transaction, self.partition, batch, watchlist, _may_wait)
            outcome = await posting.post(standings, skipped, self._shared.halts)
            kept = [one for _, one in sorted(outcome.kept.items())]
            await transaction.keep(kept)
            watchlist.add(kept)
            holds = {
                stream: Hold(page.offsets[obstacle.place], batch.source_at(obstacle.place))
                for stream, obstacle in outcome.obstacles.items()
                if stream not in skipped or stream not in self.progress.holds
            }
            end, source = ready.end, ready.source
            if outcome.stop_place is not None:
                end, source = page.offsets[outcome.stop_place], batch.source_at(outcome.stop_place)
            progress = self.progress.after(page, end, source, skipped, holds)
            await transaction.advance(self.partition, progress)
            logger.debug("rows_written", extra={"applier": self._name})
        self.progress, self.appended_at = progress, ready.appended_at or self.appended_at
        await self._committed(outcome, began)
        logger.debug("page_committed", extra={"applier": self._name, "events": outcome.counts["events"]})
        if outcome.cut is None:
            return None
        if outcome.cut.failure:
            raise outcome.cut.failure
        return replace(ready, start=end, batch=batch.from_place(outcome.cut.place))

    async def retry_parked(self, watchlist: Watchlist) -> Retried | None:
        """Try the next few parked events again, or return None at the end of a pass over them.

        Those that have waited long enough become data errors.
        """
        began, now = time.monotonic(), datetime.now(UTC)
        search = Search(
            [Status.PARKED], partition=self.partition, after_id=self._retried_to, limit=_PARKED_AT_ONCE
        )
        async with reading(self._shared.target, self._name) as transaction:
            parked = await transaction.find(search)
            if not parked and not self._retried_to:
                await watchlist.refresh(transaction, now=True)
        self._retried_to = parked[-1].id if parked else 0
        if not parked:
            return None
        paused = self._shared.halts.paused()
        batch = await self._shared.router.batch(
            *reread(parked), lambda stream: None if stream in paused else 0
        )
        deadlines = []

        def may_wait(route: Route, place: int) -> bool:
            wait = timedelta(seconds=route.policy.constraint_wait)
            deadline = max(parked[place].kept_at, self._waits_from) + wait
            if deadline > now:
                deadlines.append(deadline)
            return deadline > now

        async with self._transaction() as (transaction, standings):
            posting = Posting(transaction, self.partition, batch, watchlist, may_wait, parked)
            outcome = await posting.post(standings, self._shared.halts.paused(), self._shared.halts)
            waiting = {place for place, one in outcome.kept.items() if one.status is Status.PARKED}
            settled = [
                one.id
                for place, one in enumerate(parked)
                if place not in waiting and outcome.reached(one.stream, place)
            ]
            logged = [one for place, one in sorted(outcome.kept.items()) if place not in waiting]
            await transaction.unpark(settled)
            await transaction.keep(logged)
            watchlist.add(logged)
        del outcome.counts["events"]  # they were counted when they were parked
        await self._committed(outcome, began)
        return Retried(len(settled), min(deadlines, default=None))

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[tuple[Transaction, Mapping[str, Standing]]]:
        async with writing(self._shared.target, self._name) as transaction:
            locked = await transaction.lock(self.partition)
            if locked is None or locked[0] != self._epoch:
                topic, number = self.partition
                raise FencedError(f"Another process has claimed partition {number} of topic {topic!r}.")
            standings = await transaction.standings()
            self._shared.halts.note(standings)
            yield transaction, standings

    async def _committed(self, outcome: Outcome, began: float) -> None:
        report = self._shared.report
        for name, count in outcome.counts.items():
            report.counts[name] += count
        report.rounds += 1
        report.round_seconds += time.monotonic() - began
        if logged := outcome.counts["exceptions"]:
            logger.warning("exceptions_logged", extra={"applier": self._name, "count": logged})
        for stream, obstacle in outcome.obstacles.items():
            if obstacle.error:
                self._shared.router.forget(stream)
        if outcome.standings_changed:
            async with reading(self._shared.target, self._name) as transaction:
                standings = await transaction.standings()
            self._shared.halts.note(standings)


def _may_wait(route: Route, place: int) -> bool:
    return route.policy.constraint_wait > 0
