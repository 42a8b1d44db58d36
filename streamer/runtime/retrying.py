"""The retry schedule, applied to anything that can be attempted again."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from streamer.core.errors import BusyError, UnavailableError
from streamer.core.retry import Retry
from streamer.runtime.task import Report, Run, State

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 0.1


async def retrying(attempt: Callable[[], Awaitable[object]], retry: Retry, report: Report, run: Run) -> None:
    """Call `attempt` until it returns or the run is stopping. The last error is raised when retries run out.

    An attempt that made progress, as `report` shows, starts the schedule afresh.
    """
    failures = 0
    began = time.monotonic()
    while not run.stopping.is_set():
        before = report.progress
        marking = asyncio.create_task(_mark_running(report, before))
        try:
            await attempt()
            return
        except UnavailableError as error:
            failures = 1 if report.progress > before else failures + 1
            delay = retry.delay(failures)
            never_reached = not report.progress and time.monotonic() - began + delay > retry.first_contact
            if isinstance(error, BusyError):
                delay, never_reached = max(delay, error.wait), False
            if never_reached or not retry.allows(failures):
                raise
            report.halt(State.RETRYING)
            report.last_error = str(error)
        finally:
            marking.cancel()
        logger.warning(
            "retrying", extra={report.kind: report.name, "error": report.last_error, "wait": delay}
        )
        await run.pause(delay)


async def _mark_running(report: Report, before: int) -> None:
    """An attempt counts as running once it gets somewhere, so that a dead server never looks ready."""
    while report.progress == before:
        await asyncio.sleep(_LOOK_SECONDS)
    if report.state in (State.STARTING, State.RETRYING):
        report.state = State.RUNNING
        logger.info("running", extra={report.kind: report.name})
