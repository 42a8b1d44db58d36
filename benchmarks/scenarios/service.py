"""What Streamer costs when it has nothing to do."""

import subprocess
import sys
import time
from dataclasses import dataclass
from statistics import median

from benchmarks.checks import expect
from benchmarks.scenarios.base import Scenario
from benchmarks.tools.streamer import running
from tests.support.project import Project
from tests.support.waiting import eventually

BARE_PYTHON = "bare Python"
# Long enough for a quiet poller to have eased to its slowest pace, and for the first load's window to settle.
EASING_SECONDS = 20
IDLE_SECONDS = 12


@dataclass(frozen=True, kw_only=True)
class Help(Scenario):
    def rows(self, lab):
        return None

    async def run(self, lab, contender):
        arguments = ["-c", "print('Usage')"] if contender == BARE_PYTHON else ["-m", "streamer", "--help"]
        return {"start_ms": median(self._start_ms(arguments) for _ in range(1 if lab.quick else 9))}

    def _start_ms(self, arguments):
        started = time.perf_counter()
        printed = subprocess.run([sys.executable, *arguments], capture_output=True, text=True).stdout
        expect("The start of the help", printed[:5], "Usage")
        return 1000 * (time.perf_counter() - started)


@dataclass(frozen=True, kw_only=True)
class QuietTables(Scenario):
    """Tables of one row each are polled with default settings, after which nothing changes."""

    tables: int
    busy_server: bool = False  # another table is written to, so that every poll has to look

    def rows(self, lab):
        return None

    async def run(self, lab, contender):
        count = min(self.tables, 5) if lab.quick else self.tables
        async with lab.new_database("postgres") as source:
            for number in range(count):
                await source.execute(
                    f"{self.shape.create(f'quiet_{number}', 'postgres')};"
                    f"CREATE INDEX ON quiet_{number} ({self.shape.index});"
                    f"INSERT INTO quiet_{number} {self.shape.first(1)}"
                )
            with Project(lab.folder(), lab.server("kafka")) as project:
                poller = {"connection": "source", "tables": ["public.*"]}
                project.configure(connections={"source": source.reader_url}, pollers={project.name: poller})
                await project.start("poll", "--once").finished(timeout=600)
                last_topic = f"{project.name}.public.quiet_{count - 1}"
                expect("Events of the last table", len(await project.tail(last_topic)), 1)
                return await self._idle(lab, running(project.start("poll")), source)

    async def _idle(self, lab, processes, source):
        def connections():
            others = "datname = current_database() AND usename <> current_user"
            return source.value(f"SELECT count(*) FROM pg_stat_activity WHERE {others}")

        async def a_second():
            if self.busy_server:
                await source.execute(
                    "CREATE TEMP TABLE IF NOT EXISTS busy (); INSERT INTO busy DEFAULT VALUES"
                )
            await processes.sample_for(1)

        await eventually(connections)
        for _ in range(0 if lab.quick else EASING_SECONDS):
            await a_second()
        seconds = 1 if lab.quick else IDLE_SECONDS
        cpu_before, started, most = processes.cpu_seconds, time.perf_counter(), 0
        for _ in range(seconds):
            await a_second()
            most = max(most, await connections())
        share = (processes.cpu_seconds - cpu_before) / (time.perf_counter() - started)
        return {"core_percent": 100 * share, "peak_mib": processes.peak_mib, "connections": most}
