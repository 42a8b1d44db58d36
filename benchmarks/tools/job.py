"""A job in words that fit every tool."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.topics import Topic


@dataclass(frozen=True)
class Reading:
    url: str
    table: str
    key: tuple[str, ...] = ("id",)
    cursor: str = "updated_at"  # or "id"
    as_query: bool = False
    for_latency: bool = False
    for_sink: bool = False  # the same tool will apply these events
    settings: dict = field(default_factory=dict)  # of Streamer's poller; `detect` replaces the cursor


@dataclass(frozen=True)
class Writing:
    url: str
    table: str
    source_table: str
    key: tuple[str, ...] = ("id",)
    deletes: bool = False
    repeats_keys: bool = False


@dataclass(frozen=True)
class Job:
    folder: Path
    topic: Topic | None  # None: Streamer's embedded log, in the folder
    reading: Reading | None = None
    writing: Writing | None = None
    once: bool = False  # Streamer alone can end by itself


class Tool(ABC):
    coarse_times = False

    def install(self):  # noqa: B027
        """Fetch what it needs, before any clock runs."""

    @abstractmethod
    def start(self, job):
        """An async context manager that gives the job's `Running` processes, and ends them."""

    def restate(self, op, key, value):
        """The (key, value) pairs that say `op` of the row in one of this tool's own events."""
        return [(key, None if op == "d" else value)]
