"""An applier in the test's own process, fed with hand-made events: much quicker than the command line."""

import asyncio
import json
from contextlib import asynccontextmanager

from streamer.config.appliers import ApplierSettings
from streamer.core.apply.kept import Search, Status
from streamer.core.records import Records
from streamer.core.retry import Retry
from streamer.databases.registry import open_target
from streamer.logs.embedded import EmbeddedLog
from streamer.ports.log import Shelf
from streamer.runtime.applying.applier import Applier
from streamer.runtime.applying.transactions import of_deployment
from streamer.runtime.task import Run
from tests.support.logs import closing, write
from tests.support.waiting import eventually

TOPIC = "events"
LOGGED = [status for status in Status if status is not Status.PARKED]


def event(op, row, *, table="items", key=("id",), before=None, **source):
    """A record's key and value. For a `d`, `row` is the `before` row."""
    sides = {"before": row, "after": None} if op == "d" else {"before": before, "after": row}
    value = {"op": op, **sides, "source": {"connector": "streamer", "table": table, **source}}
    its_key = {name: row[name] for name in key if name in row} if row else None
    return json.dumps(its_key).encode() if its_key else None, json.dumps(value).encode()


def _of(op):
    return lambda id, table="items", **fields: event(op, {"id": id, **fields}, table=table)


r, c, u, d = map(_of, "rcud")


def tombstone(id):
    return json.dumps({"id": id}).encode(), None


class Applying:
    """Each run is a new applier, as after a restart. `settings` may be changed between runs."""

    def __init__(self, folder, database, **settings):
        self.folder = folder
        self.database = database
        self.url = database.url
        self.name = "a"
        self.deployment = "streamer"
        self.settings = settings
        self.open_log = lambda: EmbeddedLog(folder / "log", 3600, "test")

    async def send(self, *records, topic=TOPIC, schemas=()):
        keys, values = zip(*records, strict=True)
        entries = {(Shelf.SCHEMAS, schema.digest()): schema.to_bytes() for schema in schemas}
        async with closing(self.open_log()) as log:
            await write(log, Records(topic, list(keys), list(values)), entries)

    @asynccontextmanager
    async def applier(self):
        settings = ApplierSettings.model_validate(
            {"connection": "target", "topics": [TOPIC], **self.settings}
        )
        async with closing(self.open_log()) as log, closing(open_target(self.url, self.folder)) as target:
            ours = of_deployment(target, self.deployment)
            yield Applier(self.name, settings, ours, log, lambda once: Retry(interval=0))

    async def once(self, *records):
        """Send these, catch up, and return the report."""
        if records:
            await self.send(*records)
        async with self.applier() as applier:
            await applier.run(Run(once=True))
        return applier.report

    @asynccontextmanager
    async def running(self):
        async with self.applier() as applier:
            run = Run()
            self.task = asyncio.create_task(applier.run(run))
            try:
                await eventually(lambda: applier.report.rounds or self.task.done())
                yield applier
            finally:
                run.stopping.set()
                await self.task

    async def rows(self, table="items"):
        return await self.database.rows(f"SELECT * FROM {table} ORDER BY 1")

    async def kept(self, statuses=LOGGED):
        async with self.applier() as applier:
            return [one async for page in applier.exceptions.pages(Search(statuses)) for one in page]

    async def exceptions(self):
        """Each as its offset, class and status."""
        return [(one.offset, one.fault, one.status) for one in await self.kept()]

    async def replay(self, *offsets):
        """The open exceptions at these offsets, or all. Return their new statuses."""
        chosen = [one for one in await self.kept([Status.OPEN]) if one.offset in offsets or not offsets]
        async with self.applier() as applier:
            return [one.status for one in await applier.exceptions.replay(chosen)]

    async def resume(self, table=None):
        async with self.applier() as applier:
            return await applier.resume(table)

    async def standing(self):
        async with self.applier() as applier:
            return await applier.standing()
