"""Events that start work: HTTP actions, and the steps of a chain."""

import sys
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from benchmarks.checks import check_events, expect
from benchmarks.measuring import until_complete
from benchmarks.scenarios.applying import filled_log
from benchmarks.scenarios.base import Scenario
from benchmarks.scenarios.commands import timed
from benchmarks.tools.streamer import running
from tests.support.project import Project

BARE_CLIENT = "bare HTTP client"
POST_EACH_LINE = """
import asyncio, sys, aiohttp, uvloop

async def main(url, path):
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        for line in open(path, "rb"):
            await (await session.post(url, data=line)).read()

uvloop.run(main(*sys.argv[1:]))
"""


@dataclass(frozen=True, kw_only=True)
class HttpAction(Scenario):
    async def run(self, lab, contender):
        rows, bodies = self.rows(lab), []

        async def receive(request):
            bodies.append(await request.read())
            return web.Response()

        async def progress():
            return len(bodies)

        async def received():
            yield bodies

        topic = (await filled_log(lab, "streamer", self.shape, rows)).topic
        async with RawTestServer(receive) as server:
            with Project(lab.folder(), topic.kafka) as project:
                start = self._start_bare_client if contender == BARE_CLIENT else self._start_streamer
                command = await start(project, topic, str(server.make_url("/")))
                figures = await until_complete(running(command), progress, rows)
        await check_events(received(), rows, await lab.sample(self.shape, rows))
        return figures

    async def _start_streamer(self, project, topic, url):
        project.configure(appliers={"hook": {"topics": [topic.name], "url": url}})
        return project.start("apply")

    async def _start_bare_client(self, project, topic, url):
        events = [value async for values in topic.values() for value in values]
        (project.folder / "events").write_bytes(b"\n".join(events))
        return project.start_program(sys.executable, "-c", POST_EACH_LINE, url, "events")


@dataclass(frozen=True, kw_only=True)
class ChainHandOver(Scenario):
    """Each step's data is ready at once. A hand-over runs from one step's processing to the next request."""

    steps: int = 6

    def rows(self, lab):
        return None

    async def run(self, lab, contender):
        sources = [f"step_{number}" for number in range(self.steps)]
        async with lab.new_database("postgres") as database:
            await database.execute(
                "CREATE TABLE calls (phase text, at timestamptz DEFAULT clock_timestamp())"
            )
            for source in sources:
                await database.execute(
                    f"CREATE TABLE {source} (id int PRIMARY KEY); INSERT INTO {source} VALUES (1)"
                )
            with Project(lab.folder(), lab.server("kafka")) as project:
                project.configure(connections={"remote": database.url}, **self._config(project.name, sources))
                await timed(project, 0, "chain", "start", "steps", "--wait")
            calls = await database.rows("SELECT phase, at FROM calls ORDER BY at")
        expect("The order of calls", [phase for phase, _ in calls], ["request", "process"] * self.steps)
        gaps = [1000 * (later - earlier).total_seconds() for (_, earlier), (_, later) in pairwise(calls)]
        return {"hand_over_ms": median(gaps[1::2]), "step_ms": median(gaps[::2])}

    def _config(self, prefix, sources):
        poller = {"connection": "remote", "detect": "increasing", "column": "id"}
        chain = {
            "connection": "remote",
            "request": "INSERT INTO calls VALUES ('request')",
            "ready": "SELECT 1 AS row_count",
            "process": "INSERT INTO calls VALUES ('process')",
            "steps": [{"source": source, "poller": source} for source in sources],
        }
        pollers = {source: poller | {"table": source, "topic": f"{prefix}.{source}"} for source in sources}
        return {"pollers": pollers, "chains": {"steps": chain}}
