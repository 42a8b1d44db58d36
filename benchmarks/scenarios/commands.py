"""The commands that read what a poller or an applier has left."""

from dataclasses import dataclass, replace

from benchmarks.checks import check_events, expect
from benchmarks.measuring import until_exit
from benchmarks.scenarios.applying import Apply, filled_log
from benchmarks.scenarios.base import Scenario
from benchmarks.tools.job import Job, Reading
from benchmarks.tools.streamer import APPLIER, POLLER, running, topic_of


async def timed(project, rows, *arguments):
    command = project.start(*arguments)
    return command, await until_exit(running(command), rows)


@dataclass(frozen=True, kw_only=True)
class Tail(Scenario):
    embedded: bool = False

    async def run(self, lab, contender):
        async def printed():
            yield tail.stdout.encode().splitlines()

        rows = self.rows(lab)
        job = await filled_log(lab, contender, self.shape, rows, self.embedded)
        with lab.tools[contender].project(job) as project:
            tail, figures = await timed(project, rows, "tail", topic_of(job), "--once")
        await check_events(printed(), rows, await lab.sample(self.shape, rows))
        return figures


@dataclass(frozen=True, kw_only=True)
class DiffPass(Scenario):
    """A second pass, over rows that have not changed."""

    async def run(self, lab, contender):
        rows = self.rows(lab)
        reading = Reading(*await lab.source(self.shape, rows), settings={"detect": "diff"})
        async with lab.new_topic() as topic:
            with lab.tools[contender].project(Job(lab.folder(), topic, reading)) as project:
                _, first = await timed(project, rows, "poll", "--once")
                end = await topic.committed()
                await lab.settle()
                _, second = await timed(project, rows, "poll", "--once")
            expect("The log's end after the second pass", await topic.committed(), end)
            await check_events(topic.values(), rows, await lab.sample(self.shape, rows))
        return second | {"load_seconds": first["seconds"]}


@dataclass(frozen=True, kw_only=True)
class Verify(Apply):
    """A right copy is compared with its source. It must exit with 0."""

    async def afterwards(self, lab, job, target, figures):
        rows = self.rows(lab)
        both = replace(job, reading=Reading(*await lab.source(self.shape, rows)))
        with lab.tools["streamer"].project(both) as project:
            _, verified = await timed(project, rows, "verify", POLLER, APPLIER)
        return verified | {"load_seconds": rows / figures["whole"]}


@dataclass(frozen=True, kw_only=True)
class ReplayExceptions(Apply):
    """The constraint that refused every row is dropped, and the exceptions are replayed."""

    async def afterwards(self, lab, job, target, figures):
        rows, table = self.rows(lab), job.writing.table
        constraint = await target.value(
            f"SELECT conname FROM pg_constraint WHERE conname LIKE '{table}%check'"
        )
        await target.execute(f"ALTER TABLE {table} DROP CONSTRAINT {constraint}")
        with lab.tools["streamer"].project(job) as project:
            _, replayed = await timed(project, rows, "exceptions", "replay", "--all")
        await replace(self.workload, cycle="c").check(
            lab, target, table, self.shape, rows, coarse_times=False
        )
        return replayed
