"""A chain's state, and every way in which it changes."""

import math
import uuid
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from streamer.core.errors import UserError
from streamer.core.schedule import Cron, Schedule
from streamer.core.stored import Stored

# A cron time that fell between one process's end and the next one's start still counts.
_HAND_OVER_SECONDS = 60.0


class Phase(StrEnum):
    REQUEST = "request"
    WAIT = "wait"
    READ = "read"
    PROCESS = "process"


class Status(StrEnum):
    NEW = "never started"
    RUNNING = "running"
    HALTED = "halted"
    DONE = "done"
    CANCELLED = "cancelled"


class Step(NamedTuple):
    source: str
    phases: tuple[Phase, ...]  # those that it has work for, in order


class Sent(msgspec.Struct, frozen=True):
    """A poller's totals."""

    rows: int  # without deletes
    dead_letters: int


class Owner(msgspec.Struct, frozen=True):
    """The process that drives the run."""

    token: str
    machine: str  # equal where process ids mean the same
    pid: int
    seen_at: float


class StepError(UserError):
    """Another try would end alike, so the chain halts at once. `chain retry` goes on from `again_from`."""

    def __init__(self, cause: str, way_out: str = "", again_from: Phase | None = None) -> None:
        super().__init__(cause, way_out)
        self.again_from = again_from


class ChainState(Stored, frozen=True):
    """Of the latest run. Times are seconds since 1970."""

    status: Status = Status.NEW
    run: int = 0
    run_id: str = ""
    last_done: int = 0  # the number of the last run that reached its end
    started_at: float | None = None
    ended_at: float | None = None
    step: int = 0
    source: str = ""
    phase: Phase = Phase.REQUEST
    row_count: int | None = None  # as `ready` gave it
    sent_before: Sent | None = None  # stored before the step's first read, so that its rows can be counted
    is_accepted: bool = False  # a person has accepted the rows that were read
    error: str | None = None
    again_from: Phase | None = None
    owner: Owner | None = None  # it outlasts a cancelled run, until that process has let go

    @property
    def request(self) -> str:
        """The step's id follows from what was stored when the run began, so no crash can change it."""
        return str(uuid.uuid5(uuid.UUID(self.run_id), str(self.step)))

    @property
    def is_unfinished(self) -> bool:
        return self.status in (Status.RUNNING, Status.HALTED)

    def started(self, name: str, steps: Sequence[Step], run_id: str, now: float) -> "ChainState":
        if self.is_unfinished:
            going_on = "retry" if self.status is Status.HALTED else "start --wait"
            raise UserError(
                f"Chain {name!r} has an unfinished run, which is {self.status} at {self.place(steps)}.",
                f"Finish it with `streamer chain {going_on} {name}`, or use `streamer chain cancel {name}`.",
            )
        fresh = ChainState(Status.RUNNING, self.run + 1, run_id, self.last_done, now, owner=self.owner)
        return fresh._from_step(0, steps, now)

    def advanced(self, steps: Sequence[Step], now: float) -> "ChainState":
        """The present phase has ended well."""
        order = list(Phase)
        later = [phase for phase in steps[self.step].phases if order.index(phase) > order.index(self.phase)]
        if later:
            return replace(self, phase=later[0], error=None)
        return self._from_step(self.step + 1, steps, now)

    def _from_step(self, first: int, steps: Sequence[Step], now: float) -> Self:
        blank = replace(self, row_count=None, sent_before=None, is_accepted=False, error=None)
        for index, step in enumerate(steps[first:], first):
            if step.phases:
                return replace(blank, step=index, source=step.source, phase=step.phases[0])
        return replace(blank, status=Status.DONE, ended_at=now, last_done=self.run)

    def halted(self, error: str, again_from: Phase | None = None) -> Self:
        return replace(self, status=Status.HALTED, error=error, again_from=again_from)

    def retried(self, name: str, accept: bool = False) -> Self:
        if self.status is not Status.HALTED:
            raise UserError(f"Chain {name!r} is not halted, so there is nothing to retry.")
        return replace(
            self,
            status=Status.RUNNING,
            phase=self.again_from or self.phase,
            is_accepted=self.is_accepted or (accept and self.phase is Phase.READ),
            error=None,
            again_from=None,
        )

    def cancelled(self, name: str, now: float) -> Self:
        if not self.is_unfinished:
            raise UserError(f"Chain {name!r} has no unfinished run to cancel.")
        return replace(self, status=Status.CANCELLED, ended_at=now)

    def require_same_step(self, name: str, steps: Sequence[Step]) -> None:
        if self.step >= len(steps) or steps[self.step].source != self.source:
            raise StepError(
                f"The run has reached {self.source!r} as step {self.step + 1}, but the config has changed.",
                f"Put that step back, or use `streamer chain cancel {name}`.",
            )

    def require_all_rows(self, sent: Sent) -> None:
        assert self.sent_before is not None
        if self.is_accepted:
            return
        rows, lost = sent.rows - self.sent_before.rows, sent.dead_letters - self.sent_before.dead_letters
        if lost > 0:
            raise StepError(
                f"{lost} of the rows could not be sent, and went to the dead-letter topic.",
                "`--accept` goes on without them.",
            )
        if self.row_count not in (None, rows):
            raise StepError(
                f"`ready` gave a row_count of {self.row_count}, but the poller read {rows}.",
                "Mend the data or the count. `--accept` goes on with the rows as they are.",
                again_from=Phase.WAIT,
            )

    def place(self, steps: Sequence[Step]) -> str:
        return f"step {self.step + 1} of {len(steps)}, {self.source}: {self.phase}"

    def next_start(self, every: Schedule, watching_since: float) -> float:
        """For a chain with no unfinished run. Times that fell during a run are skipped."""
        if self.started_at is None or self.ended_at is None:
            return watching_since + (every.wait(watching_since) if isinstance(every, Cron) else 0)
        if isinstance(every, Cron):
            after = max(self.started_at, self.ended_at, watching_since - _HAND_OVER_SECONDS)
            return after + every.wait(after)
        periods = max(math.floor((self.ended_at - self.started_at) / every.seconds), 0) + 1
        return self.started_at + periods * every.seconds


def announced_rows(ready: dict[str, object]) -> int | None:
    """From the row that `ready` returned. One that reports an error raises it."""
    fields = {name.lower(): value for name, value in ready.items()}
    if (error := fields.get("error")) is not None:
        raise StepError(f'The source reports an error: "{str(error)[:500]}".')
    if (count := fields.get("row_count")) is None:
        return None
    whole, _, fraction = str(count).strip().partition(".")
    if not (whole.isdecimal() and len(whole) < 19) or fraction.strip("0"):
        raise StepError(f'`ready` gave a row_count that is no count: "{str(count)[:50]}".')
    return int(whole)
