"""The poller, the log and the applier, as far as rows on their way through them matter to a comparison."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field

from streamer.core.apply.decode import Row, key_of
from streamer.core.apply.progress import WHOLE_APPLIER
from streamer.core.inbound.debezium import Converter
from streamer.core.records import Partition
from streamer.ports.log import Log
from streamer.runtime.applying.transactions import reading
from streamer.runtime.polling.catching_up import catch_up_running, running_reports
from streamer.runtime.polling.tables import Polled
from streamer.runtime.task import Run, Task
from streamer.runtime.verifying.pairing import Copy, Pair

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 0.1
_TABLES_AT_ONCE = 16


@dataclass
class Flow:
    """What stands still, as of the last catching up."""

    unpolled: set[str] = field(default_factory=set)  # topics
    unapplied: set[str] = field(default_factory=set)  # topics with events that nothing is applying
    halted: set[str] = field(default_factory=set)  # streams

    def is_halted(self, stream: str) -> bool:
        return not self.halted.isdisjoint((stream, WHOLE_APPLIER))

    def reaches(self, pair: Pair) -> bool:
        """Whether a change in the source goes all the way to the target."""
        topic = pair.polled.topic
        return not (topic in self.unpolled or topic in self.unapplied or self.is_halted(pair.stream))


class Pipeline:
    def __init__(self, log: Log, copy: Copy, stand_ins: tuple[Task, Task] | None) -> None:
        """`stand_ins` are a poller and an applier to run here, for one that runs nowhere else."""
        self._log = log
        self._copy = copy
        self._stand_ins = stand_ins

    async def ends(self, topic: str) -> dict[Partition, int]:
        count = (await self._log.topics()).get(topic, 0)
        extents = await self._log.extents([Partition(topic, number) for number in range(count)])
        return {partition: extent.end for partition, extent in extents.items()}

    async def catch_up(self, tables: Sequence[Polled], flow: Flow) -> None:
        """Wait until all that these tables hold now is applied, or nothing is left running to do it."""
        logger.debug("catching_up", extra={"poller": tables[0].poller, "applier": self._copy.applier})
        unpolled = await self._unpolled(tables)
        if unpolled and self._stand_ins and not await running_reports(self._log, "poller", tables[0].poller):
            await self._stand_ins[0].run(Run(once=True))
            unpolled.clear()
        flow.unpolled = flow.unpolled.difference(polled.topic for polled in tables) | unpolled
        ends = {one: end for polled in tables for one, end in (await self.ends(polled.topic)).items() if end}
        while await self._is_behind(ends, flow):
            if not await running_reports(self._log, "applier", self._copy.applier):
                if self._stand_ins:
                    await self._stand_ins[1].run(Run(once=True))
                    await self._is_behind(ends, flow)
                break
            await asyncio.sleep(_LOOK_SECONDS)

    async def _unpolled(self, tables: Sequence[Polled]) -> set[str]:
        """Have the running poller catch up, and return the topics of the tables that nothing polls."""
        turns = asyncio.Semaphore(_TABLES_AT_ONCE)

        async def is_sent(polled: Polled) -> bool:
            async with turns:
                return await catch_up_running(self._log, polled)

        answers = await asyncio.gather(*map(is_sent, tables))
        return {polled.topic for polled, answer in zip(tables, answers, strict=True) if not answer}

    async def _is_behind(self, ends: Mapping[Partition, int], flow: Flow) -> bool:
        """Whether there is anything to wait for. It brings `flow` up to date."""
        reached: dict[Partition, int] = {}
        if await self._copy.target.open(create=False):
            async with reading(self._copy.target, self._copy.applier) as transaction:
                offsets, standings = await transaction.offsets(), await transaction.standings()
            flow.halted = {stream for stream, standing in standings.items() if standing.halted}
            reached = {one: progress.resume_point(flow.halted).offset for one, progress in offsets.items()}
        behind = {one.topic for one, end in ends.items() if reached.get(one, 0) < end}
        flow.unapplied = flow.unapplied.difference(one.topic for one in ends) | behind
        return bool(behind) and WHOLE_APPLIER not in flow.halted

    async def keys_sent(self, topic: str, offsets: dict[Partition, int]) -> AsyncGenerator[list[Row], None]:
        """The keys of the events from `offsets` to the topic's end, to which it moves them."""
        ends = await self.ends(topic)
        due = {one: offsets.get(one, 0) for one, end in ends.items() if offsets.get(one, 0) < end}
        if not due:
            return
        reader = await self._log.read(due)
        try:
            while any(offsets.get(one, 0) < ends[one] for one in due):
                for fetched in await reader.fetch(_LOOK_SECONDS):
                    offsets[fetched.partition] = fetched.next_offset
                    keys = map(key_of, set(fetched.keys))
                    yield [
                        Converter(schema, {}, None, None).row(key) if schema else key for key, schema in keys
                    ]
        finally:
            await reader.close()
