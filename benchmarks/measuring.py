"""Watch running tools from outside: how far their output has come, and what their processes use."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from benchmarks.checks import RunError

TICK_SECONDS = 0.025
STALL_SECONDS = 90
# A transaction's marker takes an offset too, so a count that is high enough is final only once it rests.
REST_SECONDS = 0.4
MIB = 2**20


class Running:
    """A tool's processes and their children. `failure()` gives the reason why they have failed, if any."""

    def __init__(self, processes, failure):
        self.started = time.perf_counter()
        self.failure = failure
        self.peak_mib = self.memory_mib = 0
        self._processes = processes
        self._family = {process.pid: psutil.Process(process.pid) for process in processes}
        self._cpu = {}
        self._next_look = self.started

    @property
    def cpu_seconds(self):
        return sum(self._cpu.values())

    @property
    def has_ended(self):
        return all(process.poll() is not None for process in self._processes)

    def sample(self):
        if time.perf_counter() > self._next_look:
            self._next_look = time.perf_counter() + 1
            self.raise_failure()
            self._find_children()
        memory = 0
        for pid, process in self._family.items():
            with suppress(psutil.NoSuchProcess):
                self._cpu[pid] = sum(process.cpu_times()[:2])
                memory += process.memory_info().rss
        self.memory_mib = memory / MIB
        self.peak_mib = max(self.peak_mib, self.memory_mib)

    def raise_failure(self):
        if reason := self.failure():
            raise RunError(reason)

    async def sample_for(self, seconds):
        until = time.perf_counter() + seconds
        while time.perf_counter() < until:
            self.sample()
            await asyncio.sleep(0.1)
        self.sample()

    def _find_children(self):
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                children = self._family[process.pid].children(recursive=True)
                self._family |= {child.pid: child for child in children}


@dataclass
class _Timeline:
    """When the output grew, and to how many rows."""

    points: list[tuple[float, float]] = field(default_factory=list)

    @property
    def count(self):
        return self.points[-1][1] if self.points else 0

    def steady_rate(self, rows):
        """The rows of the first sighting were made before it, so they do not count."""
        (first, head_start), (last, _) = self.points[0], self.points[-1]
        return (rows - head_start) / (last - first) if head_start <= rows / 3 else None


async def until_complete(running, progress, rows):
    """Figures of a tool that keeps running, taken when the async `progress()` has reached `rows`."""
    timeline = _Timeline()
    changed = running.started
    while timeline.count < rows or time.perf_counter() < changed + REST_SECONDS:
        now = time.perf_counter()
        count = await progress()
        running.sample()
        if count > timeline.count:
            timeline.points.append((now, count))
            changed, usage = now, _usage(running)
        elif now > changed + STALL_SECONDS:
            raise RunError(f"Stalled at {timeline.count:,.0f} of {rows:,} rows")
        await asyncio.sleep(TICK_SECONDS)
    steady = timeline.steady_rate(rows)
    return ({"steady": steady} if steady else {}) | {"whole": rows / (changed - running.started)} | usage


async def until_exit(running, rows):
    """Figures of a command that ends by itself."""
    while True:
        running.sample()
        if running.has_ended:
            break
        await asyncio.sleep(TICK_SECONDS / 2)
    seconds = time.perf_counter() - running.started
    running.raise_failure()
    return {"whole": rows / seconds, "seconds": seconds} | _usage(running)


def _usage(running):
    return {"cpu_seconds": running.cpu_seconds, "peak_mib": running.peak_mib}
