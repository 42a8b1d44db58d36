"""Each task's status, from the notes of every process that runs it or ran it last."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from streamer.config.model import Config
from streamer.core.tasks import Kind, label_of
from streamer.runtime.presence import Presence
from streamer.runtime.task import Report, State

NOT_RUNNING = "not running"
IN_CHAIN = "in a chain"  # of a poller that runs only as a step

# Among replicas, the state that most needs a look stands for all.
_URGENCY = [State.STOPPED, State.RETRYING, State.RUNNING, State.STARTING, State.STANDBY, State.FINISHED]


def overviews(config: Config, presences: Collection[Presence], now: float) -> list[dict[str, Any]]:
    lines = [overview(kind, name, presences, now) for kind, name in config.all_tasks()]
    chained = config.chained_pollers()
    for line in lines:
        if line["kind"] == "poller" and line["name"] in chained:
            line |= {"state": IN_CHAIN, "chain": chained[line["name"]]}
        elif line["kind"] == "chain" and not line["processes"]:
            # Its halt may have been lifted since the last note. Only its stored state can tell.
            line |= {"state": NOT_RUNNING, "last_error": None}
    return lines


def overview(kind: Kind, name: str, presences: Collection[Presence], now: float) -> dict[str, Any]:
    label = label_of(kind, name)
    seen = [
        (presence, report) for presence in presences for report in presence.reports if report.label == label
    ]
    live = [(presence, report) for presence, report in seen if presence.is_live(now)]
    if live:
        return _of_replicas(live)
    if not seen:
        return _line(Report(kind, name), NOT_RUNNING, [], None)
    presence, report = max(seen, key=lambda pair: pair[0].posted)
    line = _line(report, report.state if report.state is State.STOPPED else NOT_RUNNING, [], presence.posted)
    return line | dict.fromkeys(("lag_seconds", "lag_events", "blocker", "activity"))


def _of_replicas(live: list[tuple[Presence, Report]]) -> dict[str, Any]:
    presence, first = min(live, key=lambda pair: _URGENCY.index(pair[1].state))
    working = [pair for pair in live if pair[1].state is not State.STANDBY] or live
    reports = [report for _, report in working]
    seconds = [report.lag_seconds for report in reports if report.lag_seconds is not None]
    events = [report.lag_events for report in reports if report.lag_events is not None]
    return _line(first, first.state, [presence.process for presence, _ in working], presence.posted) | {
        "counts": {"events": 0, **sum((Counter(report.counts) for report in reports), Counter())},
        "lag_seconds": max(seconds, default=None),
        "lag_events": sum(events) if events else None,
        "suspended_tables": sorted({table for report in reports for table in report.suspended_tables}),
    }


def _line(report: Report, state: str, processes: list[str], seen: float | None) -> dict[str, Any]:
    fields = {name: value for name, value in vars(report).items() if name not in ("rounds", "round_seconds")}
    return fields | {
        "state": state,
        "counts": {"events": 0, **report.counts},
        "processes": processes,
        "seen": seen,
    }
