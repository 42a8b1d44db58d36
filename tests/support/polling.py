"""A poller in the test's own process, on the embedded log: much quicker than the command line."""

import asyncio
import json
from contextlib import asynccontextmanager

from streamer.config.pollers import PollerSettings
from streamer.core.records import Partition
from streamer.logs.embedded import EmbeddedLog
from streamer.runtime.polling import Poller
from streamer.runtime.task import Run
from streamer.wiring import source_for
from tests.support.logs import closing
from tests.support.waiting import eventually


class Polling:
    """Each run is a new poller on a new source, as after a restart. `settings` may change between runs."""

    def __init__(self, folder, url, **settings):
        self.folder = folder
        self.url = url
        self.settings = settings
        self._offsets = {}

    def _log(self):
        return closing(EmbeddedLog(self.folder / "log", 3600, "test"))

    @asynccontextmanager
    async def poller(self):
        settings = PollerSettings.model_validate({"connection": "source", **self.settings})
        async with self._log() as log, closing(source_for(self.url, self.folder, settings)) as source:
            yield Poller("p", settings, source, log, "test")

    async def once(self):
        """Catch up, and return the new events."""
        async with self.poller() as poller:
            await poller.run(Run(once=True))
        return await self.new_events()

    async def ids(self):
        """Catch up, and return each new event as its op and id, such as "c7"."""
        return short(await self.once())

    async def move(self, *arguments, **options):
        async with self.poller() as poller:
            return await poller.move(*arguments, **options)

    async def standing(self):
        async with self.poller() as poller:
            return await poller.standing()

    async def check(self):
        async with self.poller() as poller:
            return await poller.check()

    @asynccontextmanager
    async def running(self):
        async with self.poller() as poller:
            run = Run()
            self._task = asyncio.create_task(poller.run(run))
            try:
                await eventually(lambda: poller.report.rounds or self._task.done())
                yield poller
            finally:
                run.stopping.set()
                await self._task

    async def arrivals(self, count, topic="p"):
        """Wait until a running poller has sent at least `count` more events, and return them in short."""
        events = []

        async def enough():
            if self._task.done():
                self._task.result()
            events.extend(filter(None, await self.new_events(topic)))
            return len(events) >= count

        await eventually(enough)
        return short(events)

    async def new_events(self, topic="p"):
        """The values since the last call, with None for a tombstone."""
        partition, values = Partition(topic, 0), []
        async with self._log() as log:
            end = (await log.extents([partition]))[partition].end
            while (offset := self._offsets.get(topic, 0)) < end:
                async with closing(await log.read({partition: offset})) as reader:
                    for fetched in await reader.fetch(1):
                        values += fetched.values
                        self._offsets[topic] = fetched.next_offset
        return [value and json.loads(value) for value in values]


async def plans(poller):
    return [await polled.plan(poller._source) for polled in await poller.tables()]


def short(events):
    return [f"{event['op']}{(event['after'] or event['before'])['id']}" for event in events if event]
