"""Prometheus metrics, read from the tasks' reports at each scrape so that the loops pay nothing for them."""

from collections.abc import Callable, Iterator, Sequence

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from streamer.runtime.task import Report, State

_LABELS = ["kind", "name"]
_COUNTERS = {
    "events": ("Events sent or applied.", ("poller", "applier", "chain")),
    "dead_letters": ("Rows too large to send.", ("poller",)),
    "conflicts": ("Inserts that found their key, and updates or deletes that found no row.", ("applier",)),
    "exceptions": ("Events written to the exceptions table.", ("applier",)),
    "ignored": ("Events dropped by an ignore policy.", ("applier",)),
}
_GAUGES: dict[str, tuple[str, Callable[[Report], float | None]]] = {
    "lag_seconds": ("How far behind the task is.", lambda report: report.lag_seconds),
    "lag_events": ("Events in the log that are not yet applied.", lambda report: report.lag_events),
    "window_rows": ("Rows remembered in the late-commit window.", lambda report: report.window_rows),
    "suspended_tables": (
        "Tables that an applier has suspended.",
        lambda report: len(report.suspended_tables),
    ),
    "failed_tables": ("Tables that a poller cannot read.", lambda report: len(report.failed_tables)),
}


def registry_of(reports: Sequence[Report]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Reports(reports))
    ProcessCollector(registry=registry)
    return registry


class _Reports(Collector):
    def __init__(self, reports: Sequence[Report]) -> None:
        self._reports = reports

    def collect(self) -> Iterator[Metric]:
        yield from self._counters()
        yield from self._gauges()
        states = GaugeMetricFamily("streamer_state", "1 for the task's state.", labels=[*_LABELS, "state"])
        rounds = SummaryMetricFamily(
            "streamer_round_seconds", "Time taken by polls and fetches.", labels=_LABELS
        )
        for report in self._reports:
            rounds.add_metric([report.kind, report.name], report.rounds, report.round_seconds)
            for state in State:
                states.add_metric([report.kind, report.name, state], report.state is state)
        yield from (states, rounds)

    def _counters(self) -> Iterator[Metric]:
        for name, (description, kinds) in _COUNTERS.items():
            family = CounterMetricFamily(f"streamer_{name}", description, labels=_LABELS)
            for report in self._reports:
                if report.kind in kinds:
                    family.add_metric([report.kind, report.name], report.counts[name])
            yield family

    def _gauges(self) -> Iterator[Metric]:
        for name, (description, read) in _GAUGES.items():
            family = GaugeMetricFamily(f"streamer_{name}", description, labels=_LABELS)
            for report in self._reports:
                if (value := read(report)) is not None:
                    family.add_metric([report.kind, report.name], value)
            yield family
