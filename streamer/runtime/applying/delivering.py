"""Routing and settling for a target whose writes are final: a program, or a URL."""

import time
from collections.abc import Callable, Sequence

from streamer.core.apply.action import deliveries, table_of_topic
from streamer.core.apply.batch import Batch, Obstacle, Route, Segment
from streamer.core.apply.bind import Change
from streamer.core.apply.decode import Page, PageDecoder, Source, Stretch
from streamer.core.apply.plan import Miss
from streamer.core.apply.policy import Fault, Tally
from streamer.core.apply.progress import stream_name
from streamer.core.apply.table import Verb, Write
from streamer.core.apply.verdicts import Verdict, judge, obstacle_of
from streamer.core.errors import DataError, StreamerError
from streamer.ports.target import Transaction
from streamer.runtime.applying.policies import policy_of
from streamer.runtime.applying.routing import Due, Router
from streamer.runtime.applying.settling import Settling

# Offsets commit this often, which bounds what a crash repeats.
COMMIT_SECONDS = 0.2


class ActionRouter(Router):
    """A topic is one stream, whatever tables its events come from."""

    async def next_batch(self, page: Page, decoder: PageDecoder, due: Due) -> Batch:
        return await self.batch(page, (), due)

    async def batch(self, page: Page, stretches: Sequence[Stretch], due: Due = lambda _: 0) -> Batch:
        topic = page.topic
        policy = policy_of(self._settings.for_table(topic))
        route = Route(stream_name(topic, None, None), topic, policy, table_of_topic(topic))
        offset = due(route.stream)
        changes = deliveries(page, offset or 0)
        if not changes:
            return Batch(page, [], [(0, Source())])
        held = Segment(route, [], Obstacle(changes[0].place))
        return Batch(page, [held if offset is None else Segment(route, changes)], [(0, Source())])


class Delivering(Settling):
    """One change at a time. Nothing can be undone, so a fault cuts the page, and what is done commits."""

    def __init__(
        self, transaction: Transaction, tally: Tally, may_wait: Callable[[Route, int], bool], partition: int
    ) -> None:
        super().__init__(transaction, tally, may_wait)
        self._partition = partition

    async def settle(self, route: Route, changes: Sequence[Change]) -> tuple[list[Verdict], Obstacle | None]:
        assert route.table is not None
        verdicts: list[Verdict] = []
        commit_at = time.monotonic() + COMMIT_SECONDS
        for index, change in enumerate(changes):
            if index and time.monotonic() >= commit_at:
                return verdicts, Obstacle(change.place, is_cut=True)
            try:
                row = (self._partition, *change.values)
                await self._transaction.write(route.table, Write(Verb.UPSERT, (), [row]))
            except DataError as error:
                miss = Miss(change, Fault.DATA_ERROR, DataError(error.cause))
                found, turn = judge([miss], route.policy, self.tally, lambda _: False)
                if turn:
                    return verdicts, obstacle_of(turn, route.policy, self.tally)
                verdicts += self._accept(found)
            except StreamerError as error:
                # With nothing to commit, it must not look like progress: that restarts the retry schedule.
                if not index:
                    raise
                return verdicts, Obstacle(change.place, is_cut=True, failure=error)
        return verdicts, None
