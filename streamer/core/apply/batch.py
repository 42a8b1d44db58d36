"""A page that is ready to be written: its changes, by the tables that they go to."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from streamer.core.apply.bind import Change
from streamer.core.apply.decode import Page, Source
from streamer.core.apply.policy import Action, Group, Policy
from streamer.core.apply.search import Spacing
from streamer.core.apply.table import Strictness, TargetTable
from streamer.core.errors import StreamerError, TableError


@dataclass(frozen=True)
class Route:
    stream: str
    name: str  # of the target table, for people
    policy: Policy
    table: TargetTable | None = None  # None where no change can be written
    spacing: Spacing = field(default_factory=Spacing, compare=False)


class Obstacle(NamedTuple):
    """The event at which a stream cannot go on."""

    place: int
    error: TableError | None = None  # None where the stream was halted already
    action: Action | None = None  # None leaves it to the policy for table errors
    escalated: Group | None = None
    is_cut: bool = False  # nothing is held: the page ends here, and its rest follows the commit
    failure: StreamerError | None = None  # what cut it, to be raised after that commit


@dataclass(frozen=True, slots=True)
class Segment:
    route: Route
    changes: Sequence[Change]
    obstacle: Obstacle | None = None  # it follows the changes

    @property
    def first_place(self) -> int:
        if self.changes:
            return self.changes[0].place
        assert self.obstacle is not None
        return self.obstacle.place


@dataclass(frozen=True, slots=True)
class Batch:
    page: Page
    segments: Sequence[Segment]
    sources: Sequence[tuple[int, Source]]  # each with the first place that it holds for

    def from_place(self, place: int) -> "Batch":
        segments = (
            replace(one, changes=[change for change in one.changes if change.place >= place])
            for one in self.segments
        )
        return replace(self, segments=[one for one in segments if one.changes or one.obstacle])

    def source_at(self, place: int) -> Source:
        return self.sources[bisect_right(self.sources, place, key=lambda entry: entry[0]) - 1][1]

    def for_replay(self) -> "Batch":
        routes = (replace(one.route, policy=one.route.policy.for_replay()) for one in self.segments)
        segments = [replace(one, route=route) for one, route in zip(self.segments, routes, strict=True)]
        return replace(self, segments=segments)


def gathered(segments: Sequence[Segment]) -> list[Segment]:
    """One segment a table, unless something can see the order across tables."""
    routes = {segment.route.stream: segment.route for segment in segments}
    if len({route.name for route in routes.values()}) == len(routes) and not any(
        _sees_order(segment.route) for segment in segments
    ):
        segments = sorted(segments, key=lambda segment: segment.route.stream)
    joined: list[Segment] = []
    for _, run in groupby(segments, lambda segment: (segment.route.stream, id(segment.route.table))):
        changes: list[Change] = []
        for segment in run:
            changes += segment.changes
            if segment.obstacle:
                break
        joined.append(Segment(segment.route, changes, segment.obstacle))
    return joined


def _sees_order(route: Route) -> bool:
    return route.policy.may_stop or (route.table is not None and route.table.strictness >= Strictness.LINKED)
