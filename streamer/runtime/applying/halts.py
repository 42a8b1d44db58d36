"""Which streams are not being applied: those that are suspended, and those that rest after a table error."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass

from streamer.core.apply.batch import Obstacle, Route
from streamer.core.apply.policy import Action, Fault, Tally
from streamer.core.apply.progress import WHOLE_APPLIER, Standing
from streamer.core.errors import UserError
from streamer.core.records import Partition
from streamer.core.retry import Retry
from streamer.ports.target import Transaction
from streamer.runtime.task import Report

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Rest:
    failures: int
    until: float
    partition: Partition


def stopped(applier: str, reason: str) -> UserError:
    return UserError(
        f"Applier {applier!r} is stopped. {reason}", f"Once mended: `streamer resume {applier}`."
    )


def suspended_tables(standings: Mapping[str, Standing]) -> dict[str, str]:
    """Each with the reason."""
    halted = ((one.table, one.halted) for stream, one in sorted(standings.items()) if stream != WHOLE_APPLIER)
    return {table: reason for table, reason in halted if reason}


class Halts:
    """Shared by a process's lanes. A resting stream is held as a suspended one is, so others go on."""

    def __init__(self, report: Report, retry: Retry) -> None:
        self._report = report
        self._retry = retry
        self._rests: dict[str, _Rest] = {}
        self._suspended: set[str] = set()

    def note(self, standings: Mapping[str, Standing]) -> None:
        if (whole := standings.get(WHOLE_APPLIER)) and whole.halted:
            raise stopped(self._report.name, whole.halted)
        self._suspended = {stream for stream, standing in standings.items() if standing.halted}
        self._report.suspended_tables = list(suspended_tables(standings))

    @property
    def suspended(self) -> set[str]:
        return self._suspended

    def paused(self) -> set[str]:
        now = time.monotonic()
        return self._suspended | {stream for stream, rest in self._rests.items() if rest.until > now}

    def recovered(self, stream: str, partition: Partition) -> None:
        if stream in self._rests and self._rests[stream].partition == partition:
            del self._rests[stream]

    async def meet(
        self, transaction: Transaction, partition: Partition, route: Route, obstacle: Obstacle, tally: Tally
    ) -> Action | None:
        """Record what follows from the obstacle, and return it. None means that the stream is only held."""
        action, escalated = obstacle.action, obstacle.escalated
        if obstacle.error is None or (action is None and route.stream in self.paused()):
            return None
        fields = {"applier": self._report.name, "table": route.name, "error": str(obstacle.error)}
        self._report.last_error = f"Table {route.name}: {obstacle.error}"
        if action is None:
            failures = 1 + (self._rests[route.stream].failures if route.stream in self._rests else 0)
            action = route.policy.after_table_error(failures, tally)
            wait = self._retry.delay(failures)
            self._rests[route.stream] = _Rest(failures, time.monotonic() + wait, partition)
            if route.policy.escalation(Fault.TABLE_ERROR, tally):
                escalated = "table_errors"
            else:
                await transaction.count(route.stream, route.name, {"table_errors": 1})
            if action is None:
                logger.warning("table_retrying", extra=fields | {"wait": wait})
                return None
        if escalated:
            # The count starts anew, or the first fault after `resume` would halt the table again.
            await transaction.count(route.stream, route.name, {escalated: -tally.get(escalated, 0)})
        if action is Action.STOP:
            await transaction.halt(WHOLE_APPLIER, route.name, self._report.last_error)
        else:
            await transaction.halt(route.stream, route.name, str(obstacle.error))
            logger.error("table_suspended", extra=fields)
        self._rests.pop(route.stream, None)
        return action
