"""A loaded table goes to the log."""

import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial

from benchmarks.checks import check_events, expect
from benchmarks.measuring import until_complete, until_exit
from benchmarks.scenarios.base import Scenario
from benchmarks.tools.job import Job, Reading
from benchmarks.tools.streamer import POLLER, running, topic_of
from benchmarks.topics import PARTITIONS

COPY_OUT = "bare COPY out"


@dataclass(frozen=True, kw_only=True)
class Poll(Scenario):
    engine: str = "postgres"
    partitions: int | None = PARTITIONS  # None: the embedded log
    reading: dict = field(default_factory=dict)
    pending: str | None = None  # a queue's rows that it has yet to delete or flag, as an SQL condition

    async def run(self, lab, contender):
        rows = self.rows(lab)
        if contender == COPY_OUT:
            return await self._copy_out(lab, rows)
        tool = lab.tools[contender]
        async with AsyncExitStack() as cleanup:
            topic = self.partitions and await cleanup.enter_async_context(lab.new_topic(self.partitions))
            if self.pending:
                queue, table = await cleanup.enter_async_context(lab.own_source(self.shape, rows))
                source = queue.url, table
            else:
                source = await lab.source(self.shape, rows, self.engine)
            job = Job(lab.folder(), topic, Reading(*source, self.shape.key, **self.reading), once=not topic)
            if job.reading.settings.get("detect") == "triggers":
                table = await _installed(tool, job)
            progress = self.pending and partial(self._acknowledged, queue, table, topic, rows)
            await lab.settle()
            figures = await poll(tool, job, rows, progress)
            events = topic.values() if topic else tailed(tool, job)
            await check_events(events, rows, await lab.sample(self.shape, rows), tool.coarse_times)
        return figures

    async def _acknowledged(self, queue, table, topic, rows):
        """A queue's work ends in the source, after the log has the last event."""
        sent = await topic.committed()
        if sent >= rows and await queue.rows(f"SELECT 1 FROM {table} WHERE {self.pending} LIMIT 1"):
            return rows - 1
        return sent

    async def _copy_out(self, lab, rows):
        async def discard(_):
            pass

        _, table = await lab.source(self.shape, rows)
        connection = await (await lab.database()).connection()
        started = time.perf_counter()
        status = await connection.copy_from_query(
            f"SELECT * FROM {table} ORDER BY updated_at, id", output=discard
        )
        rate = rows / (time.perf_counter() - started)
        expect("The server's count", status, f"COPY {rows}")
        return {"steady": rate, "whole": rate}


async def _installed(streamer, job):
    """The change table, which starts with one change for each row."""
    with streamer.project(job) as project:
        install = project.start("triggers", "install", POLLER, "--json")
        await until_exit(running(install), 0)
        return install.json["tables"][0]["change_table"]


async def poll(tool, job, rows, progress=None):
    async with tool.start(job) as processes:
        if job.once:
            return await until_exit(processes, rows)
        return await until_complete(processes, progress or job.topic.committed, rows)


async def tailed(streamer, job):
    with streamer.project(job) as project:
        tail = project.start("tail", topic_of(job), "--once")
        await until_exit(running(tail), 0)
        yield tail.stdout.encode().splitlines()
