"""Which values of a cursor column the cursor can follow. Rows with any other are its strays.

A stray's value is NULL, in the future, or spelled so that it sorts wrongly. A mark that followed one would
park the cursor beyond the rows still to come.
"""

from dataclasses import replace

from streamer.core import clock
from streamer.core.errors import TableError
from streamer.core.probe import Probe
from streamer.core.rows import Value
from streamer.core.schema import TIME_KINDS, Column, Kind
from streamer.core.selection import AnyOf, Compare, Condition, IsNull, Not, Select, SpelledLike
from streamer.detection.plan import Plan

_AHEAD = 1.0  # seconds by which a value may lead the database's clock
_SAMPLE_ROWS = 50


class Span:
    def __init__(self, plan: Plan, sample: Value) -> None:
        assert plan.view.cursor
        self._plan = plan
        self._view = plan.view
        self.column: Column = plan.view.cursor
        self._is_loose = plan.facts.loosely_typed
        # Only its values tell the unit of a column of Unix times.
        self._needs_sample = self._is_loose or (
            plan.method == "timestamp" and self.column.kind not in TIME_KINDS
        )
        self._cap: Value = None
        self.utc_offset = 0.0
        self._adopt(sample if self._needs_sample else clock.SAMPLES.get(self.column.kind))

    def _adopt(self, sample: Value) -> None:
        self.sample = self._view.sample = sample
        is_time = self._plan.method == "timestamp" or clock.parse_time(sample)
        self.clock = clock.clock_like(sample) if is_time else None

    @property
    def is_known(self) -> bool:
        return self.sample is not None or not self._needs_sample

    async def learn_spelling(self) -> None:
        """From the newest rows, since those to come will be like them."""
        view, name = self._view, self.column.name
        newest = view.select(Not(IsNull(name)), order=view.schema.key)
        select = replace(newest, columns=(name,), descending=True, limit=_SAMPLE_ROWS)
        values = [value async for rows in view.read(select) for value in rows.columns[name].values()]
        usable = [value for value in values if self._is_usable(value)]
        if usable:
            self._adopt(next((value for value in usable if clock.clock_like(value)), usable[0]))
        elif values and not self._plan.sweeps:
            raise TableError(
                f"Column {name!r} of {view.schema.qualified_name} holds no ISO 8601 or Unix times.",
                "Name another column, or use `detect: diff`.",
            )

    def _is_usable(self, value: Value) -> bool:
        if self._plan.method == "increasing":
            return True
        return isinstance(value, int | float) or clock.clock_like(value) is not None

    def follow(self, probe: Probe) -> None:
        self.utc_offset = probe.utc_offset
        if self.clock:
            self._cap = self.clock.value(clock.at(probe.now + _AHEAD), probe.utc_offset)

    def _limits(self) -> list[Condition]:
        name = self.column.name
        limits: list[Condition] = [] if self._cap is None else [Compare(name, "<=", self._cap)]
        if self._is_loose or self.column.kind in (Kind.FLOAT, Kind.DECIMAL):
            limits.append(SpelledLike(name, self.sample))
        return limits

    def followed(self) -> Select:
        filled = [Not(IsNull(self.column.name))] if self.column.nullable else []
        return self._view.select(*filled, *self._limits(), order=self._plan.order)

    def strays(self) -> Select | None:
        if not self.is_known:
            return self._view.select()
        empty: list[Condition] = [IsNull(self.column.name)] if self.column.nullable else []
        conditions = (*empty, *map(Not, self._limits()))
        return self._view.select(AnyOf(conditions)) if conditions else None

    def empty(self) -> Select | None:
        return self._view.select(IsNull(self.column.name)) if self.column.nullable else None

    def seconds(self, value: Value) -> float | None:
        return self.clock.seconds(value, self.utc_offset) if self.clock else None

    def tick_end(self, value: Value) -> float | None:
        start = self.seconds(value)
        width = self.clock.tick(value) if self.clock else 1
        return None if start is None or width <= 1 else start + width

    def typed(self, text: str) -> Value:
        return clock.typed_value(text, self.column, self.sample, self.clock, self.utc_offset)
