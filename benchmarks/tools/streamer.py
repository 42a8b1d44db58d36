"""Streamer, through its command line. A job sets what to read and write, and nothing that tunes."""

import asyncio
from contextlib import asynccontextmanager, nullcontext, suppress

import aiohttp

from benchmarks.checks import expect
from benchmarks.measuring import Running
from benchmarks.tools.job import Tool
from tests.servers.base import HOST, free_port
from tests.support.project import Project

POLLER, APPLIER = "source", "copy"
WATCHED_PATHS = ("/metrics", "/status.json")


def running(*commands):
    def failure():
        # Status 1 also tells of logged exceptions, which some workloads plant. The checks count them.
        failed = (command for command in commands if command.status not in (None, 0))
        return next((repr(command) for command in failed if not _logged_exceptions(command)), None)

    return Running([command.process for command in commands], failure)


def _logged_exceptions(command):
    return command.status == 1 and "--once" in command.process.args and "exception" in command.stdout


def topic_of(job):
    return job.topic.name if job.topic else POLLER


class Streamer(Tool):
    """`poller` overrides a job's settings. With `observed`, its metrics and status are read every second."""

    def __init__(self, observed=False, **poller):
        self.observed = observed
        self.poller = poller

    def project(self, job, **more):
        project = Project(job.folder, job.topic and job.topic.kafka)
        config = {"connections": {}}
        if job.reading:
            config["connections"]["source"] = job.reading.url
            config["pollers"] = {POLLER: self._poller(job.reading) | {"topic": topic_of(job)}}
        if job.writing:
            config["connections"]["target"] = job.writing.url
            tables = {job.writing.source_table: {"name": job.writing.table}}
            config["appliers"] = {
                APPLIER: {"connection": "target", "topics": [topic_of(job)], "tables": tables}
            }
        # The commands of one job are one deployment, as are the runs that fill and read one embedded log.
        more.setdefault("name", f"t{job.folder.name}" if job.topic else "streamer")
        project.configure(**config | more)
        return project

    @asynccontextmanager
    async def start(self, job):
        address = f"{HOST}:{free_port()}"
        sides = [side for side, part in (("poll", job.reading), ("apply", job.writing)) if part]
        with self.project(job, **({"http": address} if self.observed else {})) as project:
            processes = running(*(project.start(side, *["--once"] * job.once) for side in sides))
            async with _observing(address) if self.observed else nullcontext():
                yield processes

    def restate(self, op, key, value):
        after = value.removeprefix(b'{"op":"r","before":null,"after":')
        if op == "d":
            rest = after[after.rindex(b',"source":') :]
            return [(key, b'{"op":"d","before":%b,"after":null%b' % (key, rest)), (key, None)]
        return [
            (key, b'{"op":"%b","before":%b,"after":%b' % (op.encode(), key if op == "u" else b"null", after))
        ]

    def _poller(self, reading):
        settings = {"connection": "source", **reading.settings, **self.poller}
        if "detect" not in settings:
            settings |= {
                "detect": "increasing" if reading.cursor == "id" else "timestamp",
                "column": reading.cursor,
            }
        if reading.for_latency:
            settings["every"] = "10ms"
        if not reading.as_query:
            return settings | {"table": reading.table}
        query = f"SELECT * FROM {reading.table} WHERE updated_at > '%%EIO_LAST_POLL%%'"
        return settings | {"query": query, "key": reading.key}


@asynccontextmanager
async def _observing(address):
    answered = set()

    async def observe():
        async with aiohttp.ClientSession(f"http://{address}", raise_for_status=True) as session:
            while True:
                with suppress(aiohttp.ClientConnectionError):
                    for path in WATCHED_PATHS:
                        await (await session.get(path)).read()
                        answered.add(path)
                await asyncio.sleep(1 if answered else 0.1)

    observer = asyncio.create_task(observe())
    try:
        yield
    finally:
        observer.cancel()
    expect("Pages served", answered, set(WATCHED_PATHS))
