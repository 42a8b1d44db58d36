"""What a poller's settings come to on one table: its method, cursor and key."""

import re
from dataclasses import dataclass, field

from streamer.config.pollers import PollerSettings
from streamer.core.errors import ConfigError, listing
from streamer.core.schema import TIME_KINDS, Column, Kind, TableSchema
from streamer.core.selection import Relation
from streamer.detection.queue.plan import QUEUES, QueuePlan, default_key, plan_queue
from streamer.detection.view import View
from streamer.ports.source import CursorFacts, Source

CURSORS = ("increasing", "timestamp")
BY_RUN_TIME = "last run"  # the method of a query that names no column

_UPDATE_TIME = re.compile(r"updat|modif|chang|last_?upd|edited|^mtime$", re.IGNORECASE)
_TIME_NAME = re.compile(r"(_at|At|_on|time|date|stamp|^updated|^modified|last_?modified)$", re.IGNORECASE)
_UNORDERED = (Kind.BOOLEAN, Kind.JSON)


@dataclass(frozen=True)
class Plan:
    """Two plans are equal unless the table changed in a way that matters."""

    relation: Relation
    method: str
    facts: CursorFacts
    view: View = field(compare=False)
    settings: PollerSettings = field(compare=False)
    reason: str = field(compare=False, default="")  # why `auto` chose so
    queue: QueuePlan | None = None

    @property
    def order(self) -> tuple[str, ...]:
        return _order(self.view.cursor, self.view.schema.key)

    @property
    def sweeps(self) -> bool:
        if self.settings.sweep is None:
            # A query may hide rows behind its placeholder or a LIMIT, which a sweep would take for deletes.
            return self.settings.detect == "auto" and not self.relation.is_templated
        return self.settings.sweep != "off"


def _order(cursor: Column | None, key: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([cursor.name, *key])) if cursor else key


def key_of(table: TableSchema, settings: PollerSettings) -> tuple[str, ...]:
    named = tuple(table.column(name, "key").name for name in settings.key or ())
    return named or table.key or default_key(table, settings)


def no_key(relation: Relation) -> ConfigError:
    table = relation.schema
    return ConfigError(
        f"{'The query' if relation.query else table.qualified_name} has no primary key.",
        f"Set `key` to the columns that tell its rows apart, such as `key: [{table.names[0]}]`. "
        f"It has: {listing(table.names)}.",
    )


async def make_plan(source: Source, relation: Relation, settings: PollerSettings, poller: str = "") -> Plan:
    table = relation.schema
    key = key_of(table, settings)
    method, cursor, reason = _choose(relation, settings, key)
    if not key and cursor and method == "increasing":
        key = (cursor.name,)
    if not key and method != BY_RUN_TIME:
        raise no_key(relation)
    if relation.is_templated and method not in (*CURSORS, BY_RUN_TIME):
        raise ConfigError(
            f"%%EIO_LAST_POLL%% has no value with `detect: {method}`.", "Use `timestamp` or `increasing`."
        )
    view = View(source, relation, settings, key, cursor)
    facts = await source.cursor_facts(relation, _order(cursor, key)) if cursor else CursorFacts()
    if cursor:
        _check_cursor(cursor, method, facts)
    queue = await plan_queue(source, relation, settings, key, poller) if method in QUEUES else None
    return Plan(relation, method, facts, view, settings, reason, queue)


def _choose(
    relation: Relation, settings: PollerSettings, key: tuple[str, ...]
) -> tuple[str, Column | None, str]:
    method = settings.detect
    if method not in ("auto", *CURSORS):
        return method, None, ""
    if settings.column:
        column = relation.schema.column(settings.column)
        if method != "auto":
            return method, column, ""
        is_time = column.kind in TIME_KINDS or is_update_time(column)
        return "timestamp" if is_time else "increasing", column, f"`column` names {column.name}"
    if relation.is_templated:
        return BY_RUN_TIME, None, "the query names no `column`"
    if method != "auto":
        raise ConfigError(
            f"`detect: {method}` needs a `column`, or %%EIO_LAST_POLL%% in the query.",
            f"Set `column` to one of: {listing(relation.schema.names)}.",
        )
    return _best_cursor(relation, settings, key)


def _best_cursor(
    relation: Relation, settings: PollerSettings, key: tuple[str, ...]
) -> tuple[str, Column | None, str]:
    table = relation.schema
    masked = {table.column(name, "mask").name for name in settings.mask}
    for column in table.columns:
        if is_update_time(column) and column.name not in masked:
            return "timestamp", column, f"{column.name} looks like the time of a row's last change"
    if len(key) == 1 and table.column(key[0]).kind is Kind.INTEGER:
        return "increasing", table.column(key[0]), "the key is one integer, and no column times changes"
    return "diff", None, "no column times changes or counts rows"


def is_update_time(column: Column) -> bool:
    # SQLite users keep times as text or numbers, and only the name tells.
    may_be_time = column.kind in (Kind.TEXT, Kind.ANY, Kind.INTEGER, Kind.FLOAT) and column.native.isupper()
    is_time = column.kind in TIME_KINDS or (may_be_time and _TIME_NAME.search(column.name))
    return bool(is_time and not column.array and _UPDATE_TIME.search(column.name))


def _check_cursor(column: Column, method: str, facts: CursorFacts) -> None:
    described = f"Column {column.name!r} is of type {column.native or column.kind}"
    if column.array or column.kind in _UNORDERED:
        raise ConfigError(f"{described}, which has no useful order.", "Name another, or use `detect: diff`.")
    holds_times = column.kind in (*TIME_KINDS, Kind.INTEGER, Kind.FLOAT, Kind.DECIMAL) or facts.loosely_typed
    if method == "timestamp" and not holds_times:
        raise ConfigError(
            f"{described}, but `detect: timestamp` needs a date or a time.",
            "Name another, or use `detect: increasing` or `diff`.",
        )
