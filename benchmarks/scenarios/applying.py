"""The log goes to a table, or a table goes through the log to another."""

import shutil
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace

from benchmarks.checks import expect
from benchmarks.measuring import until_complete, until_exit
from benchmarks.scenarios.base import Scenario
from benchmarks.scenarios.polling import poll
from benchmarks.scenarios.workloads import Workload
from benchmarks.tools.job import Job, Reading, Writing

COPY_IN = "bare COPY in"
TABLE = "copy_of_source"


@dataclass(frozen=True, kw_only=True)
class Apply(Scenario):
    """Each tool applies the events that its own source made, into a table that has only a primary key."""

    engine: str = "postgres"
    embedded: bool = False
    workload: Workload = field(default_factory=Workload)
    reading: dict = field(default_factory=dict)

    async def run(self, lab, contender):
        rows = self.rows(lab)
        async with AsyncExitStack() as cleanup:
            target = await cleanup.enter_async_context(lab.new_database(self.engine))
            await self.workload.prepare(target, TABLE, self.shape, rows)
            if contender == COPY_IN:
                return await self._copy_in(lab, target, rows)
            tool = lab.tools[contender]
            job = await self.job(lab, contender, target, cleanup)
            figures = await self._apply(lab, tool, job, target, rows)
            await self.workload.check(lab, target, TABLE, self.shape, rows, tool.coarse_times)
            if planted := self.workload.exceptions(rows):
                expect("Exceptions", await target.value("SELECT count(*) FROM streamer_exceptions"), planted)
            return await self.afterwards(lab, job, target, figures)

    async def job(self, lab, contender, target, cleanup):
        filled = await filled_log(lab, contender, self.shape, self.rows(lab), self.embedded, self.reading)
        topic, folder = filled.topic, lab.folder()
        if self.embedded:
            shutil.copytree(filled.folder / ".streamer", folder / ".streamer")
        if self.workload != Workload():
            topic = await lab.once(
                (filled.topic, self.workload), lambda: self._restated(lab, contender, filled)
            )
        # With exceptions planted, the last events may leave no trace in the table, so wait for the exit.
        once = bool(self.workload.exceptions(self.rows(lab)))
        return Job(folder, topic, writing=self._writing(target, filled.reading), once=once)

    async def afterwards(self, lab, job, target, figures):
        return figures

    def _writing(self, target, reading):
        deletes = "d" in self.workload.cycle
        return Writing(target.url, TABLE, reading.table, self.shape.key, deletes, self.workload.repeats_keys)

    async def _apply(self, lab, tool, job, target, rows):
        progress = None if job.once else await self.workload.progress(lab, target, TABLE, self.shape, rows)
        await lab.settle()
        async with tool.start(job) as processes:
            return await (
                until_exit(processes, rows) if job.once else until_complete(processes, progress, rows)
            )

    async def _restated(self, lab, contender, filled):
        topic = await lab.enter_async_context(lab.new_topic())
        records = [record async for batch in filled.topic.records() for record in batch]
        await topic.fill(self.workload.events(lab.tools[contender], records))
        return topic

    async def _copy_in(self, lab, target, rows):
        async def dump():
            path = lab.folder() / "rows"
            _, table = await lab.source(self.shape, rows)
            await (await (await lab.database()).connection()).copy_from_table(table, output=path)
            return path

        path = await lab.once(("dump", self.shape, rows), dump)
        await lab.settle()
        started = time.perf_counter()
        status = await (await target.connection()).copy_to_table(TABLE, source=path)
        rate = rows / (time.perf_counter() - started)
        expect("The server's count", status, f"COPY {rows}")
        return {"steady": rate, "whole": rate}


@dataclass(frozen=True, kw_only=True)
class TableToTable(Apply):
    """Both sides start together, with an empty log between them."""

    async def job(self, lab, contender, target, cleanup):
        reading = Reading(*await lab.source(self.shape, self.rows(lab)), self.shape.key, for_sink=True)
        topic = None if self.embedded else await cleanup.enter_async_context(lab.new_topic())
        return Job(lab.folder(), topic, reading, self._writing(target, reading))


async def filled_log(lab, contender, shape, rows, embedded=False, reading=None):
    """The job by which a tool has polled a table. Its log stays, for any number of runs to read."""

    async def fill():
        topic = None if embedded else await lab.enter_async_context(lab.new_topic())
        source = Reading(*await lab.source(shape, rows), shape.key, for_sink=True)
        job = Job(lab.folder(), topic, replace(source, **reading or {}), once=embedded)
        await poll(lab.tools[contender], job, rows)
        return job

    return await lab.once(("log", contender, shape, rows, embedded, repr(reading or {})), fill)
