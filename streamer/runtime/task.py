"""What the supervisor runs, and what each task tells the world about itself."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Protocol

from streamer.core.findings import Finding
from streamer.core.tasks import Kind, label_of


class State(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    STANDBY = "standby"  # another replica has the work
    RETRYING = "retrying"
    STOPPED = "stopped"  # failed, until a person acts
    FINISHED = "finished"


@dataclass
class Report:
    """A task's live figures. The task writes them once a page; status, metrics and progress only read."""

    kind: Kind
    name: str
    state: State = State.STARTING
    # "events" for all; "dead_letters" for pollers; "conflicts", "exceptions", "ignored" for appliers.
    counts: dict[str, int] = field(default_factory=Counter)
    rounds: int = 0  # polls or fetches that ended well; a rise restarts the retry schedule
    round_seconds: float = 0.0  # their total duration
    lag_seconds: float | None = None
    lag_events: int | None = None
    guarantee: str | None = None
    window_rows: int = 0
    blocker: str | None = None  # the session that holds the window open
    suspended_tables: list[str] = field(default_factory=list)
    failed_tables: dict[str, str] = field(default_factory=dict)  # of a poller whose other tables go on
    activity: str | None = None  # a few words, such as a chain's step and phase
    last_error: str | None = None

    def __post_init__(self) -> None:
        self.counts = Counter(self.counts)  # also once decoded from a note, a missing count is 0

    def halt(self, state: State) -> None:
        """A task that is not working measures no lag, and its last figure would look healthy."""
        self.state = state
        self.lag_seconds = self.lag_events = None

    @property
    def label(self) -> str:
        return label_of(self.kind, self.name)

    @property
    def progress(self) -> int:
        return self.rounds + self.counts["events"]


@dataclass(frozen=True)
class Run:
    once: bool = False  # catch up, then return
    stopping: asyncio.Event = field(default_factory=asyncio.Event)  # finish the page, then return

    async def pause(self, seconds: float) -> None:
        """Sleep, but no longer than until the run is told to stop."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.stopping.wait()


class Task(Protocol):
    report: Report

    async def run(self, run: Run) -> None:
        """One attempt, from stored state alone. It releases all that it opened, however it ends.

        UnavailableError and FencedError lead to another attempt; any other error stops the task.
        """

    async def check(self) -> list[Finding]:
        """Try all that `run` will need, changing nothing."""

    async def standing(self) -> dict[str, Any]:
        """What the stored state says, for `status`. A key that Report has too takes its place."""
