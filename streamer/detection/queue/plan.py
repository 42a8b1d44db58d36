"""What a queue's settings come to on one table. Whatever could not work is refused here."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from streamer.config.pollers import PollerSettings
from streamer.core import eim
from streamer.core.capture import Capture, Changes
from streamer.core.errors import ConfigError, TableError, listing
from streamer.core.names import TableName, find_table, match_name
from streamer.core.queues import Acknowledgement, Write
from streamer.core.rows import Value
from streamer.core.schema import Column, Kind, TableSchema
from streamer.core.selection import Condition, In, IsNull, Relation
from streamer.ports.source import Source

QUEUES = ("drain", "flag", "eim", "triggers")

Conditions = tuple[Condition, ...]
_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True)
class QueuePlan:
    """A queue has rows that it takes, by deleting or flagging them, or rows that it leaves, or both."""

    order: tuple[str, ...]
    taken: Conditions | None = None
    acknowledgement: Acknowledgement | None = None
    left: Conditions | None = None
    operation: str | None = None
    erroneous: Conditions | None = None  # the rows that count toward `error_count_limit`
    capture: Capture | None = None
    changes: Changes | None = None


def default_key(table: TableSchema, settings: PollerSettings) -> tuple[str, ...]:
    """For a table with no primary key."""
    found = tuple(filter(None, (match_name(name, table.names) for name in eim.KEY)))
    return found if settings.detect == "eim" and len(found) == len(eim.KEY) else ()


async def plan_queue(
    source: Source, relation: Relation, settings: PollerSettings, key: tuple[str, ...], poller: str
) -> QueuePlan:
    table = relation.schema
    writer = await source.writer()  # a file refuses every queue, even one that would write nothing
    if settings.detect == "triggers":
        refuse_start(settings.start, table, takes_rows=False)
        capture = capture_of(relation, key, poller)
        changes = await writer.changes(capture, settings.where)
        how = changes.acknowledgement
        return QueuePlan(how.write.key, (), how, capture=capture, changes=changes)

    erroneous = None
    if settings.detect == "eim":
        taken, left, erroneous = _eim_rows(table, settings)
    elif settings.detect == "flag":
        flagged = (_flagged(table, settings),)
        taken, left = (flagged, None) if settings.sets_flag else (None, flagged)
    else:
        taken, left = (), None
    order = tuple(dict.fromkeys([*(table.column(name, "order_by").name for name in settings.order_by), *key]))
    operation = _operation(table, settings)
    refuse_start(settings.start, table, takes_rows=taken is not None)
    if taken is None:
        return QueuePlan(order, None, None, left, operation, erroneous)
    how = await writer.prepare(await _write(source, relation, settings, key))
    return QueuePlan(order, taken, how, left, operation, erroneous)


def filters(text: str | None, polled: Sequence[TableName], strict: bool) -> dict[TableName, str]:
    """Each table's clause of `filter`. Unless `strict`, one for a table that has gone is passed over."""
    names = Counter(table.name for table in polled)
    # Among the poller's own tables, a bare name may mean one outside the default schema.
    known = {replace(table, is_default=table.is_default or names[table.name] == 1): table for table in polled}
    clauses: dict[TableName, str] = {}
    for wanted, clause in eim.parse_filter(text or ""):
        try:
            table = known[find_table(wanted, known)]
        except TableError:
            if not strict:
                continue
            raise ConfigError(
                f"`filter` names {wanted!r}, which is not among the poller's tables.",
                f"They are: {listing(map(str, polled))}.",
            ) from None
        if table in clauses:
            raise ConfigError(f"`filter` names {wanted!r} twice.", "Join the two clauses with AND or OR.")
        clauses[table] = clause
    return clauses


def filtered(settings: PollerSettings, clause: str | None) -> PollerSettings:
    if clause is None:
        return settings
    where = " AND ".join(f"(\n{one}\n)" for one in (settings.where, clause) if one)
    return settings.model_copy(update={"where": where})


def capture_of(relation: Relation, key: tuple[str, ...], poller: str) -> Capture:
    _require_table(relation, "given triggers")
    return Capture(poller, relation.schema, key)


def refuse_start(start: str, table: TableSchema, takes_rows: bool) -> None:
    if start == "now" and takes_rows:
        raise ConfigError(
            f"The rows that wait in {table.qualified_name} cannot be skipped: only a row that was sent is "
            "ever deleted or flagged.",
            "Start at `beginning`, and first delete or flag the unwanted rows, or exclude them by `where`.",
        )
    if start not in ("beginning", "now"):
        raise ConfigError(
            f"{table.qualified_name} is read as a queue, with no cursor, so it cannot start at {start!r}.",
            "Start it at `beginning`, and leave rows out with `where`.",
        )


def _require_table(relation: Relation, action: str) -> None:
    if not relation.is_table:
        raise ConfigError(
            f"{relation.schema.qualified_name} is not an ordinary table, so it cannot be {action}.",
            "Name the table that holds its rows, or use `detect: auto`, which only reads.",
        )


def _operation(table: TableSchema, settings: PollerSettings) -> str | None:
    if settings.operation is None:
        return None
    name = table.column(settings.operation, "operation").name
    if name in (table.column(masked, "mask").name for masked in settings.mask):
        raise ConfigError(
            f"`mask` names {name}, which is the `operation` column.", "Mask other columns only."
        )
    if settings.message:
        raise ConfigError(
            "`operation` has no effect beside `message`, which has no op.",
            f"Remove it, and send the column with `headers: [{name}]`.",
        )
    return name


def _eim_rows(
    table: TableSchema, settings: PollerSettings
) -> tuple[Conditions | None, Conditions | None, Conditions | None]:
    """The rows to take, those to leave, and those that count as errors."""
    status = match_name(eim.STATUS, table.names)
    if status is None:
        raise ConfigError(
            f"{table.qualified_name} has no column {eim.STATUS}, so it is no EIM table.",
            "Take it out of the poller, or give it another `detect` under `overrides`.",
        )
    good, bad = (eim.successful(status),), (eim.erroneous(status),)
    read = {"successful": good, "erroneous": bad, "all": ()}[settings.rows_to_read]
    errors = bad if settings.error_count_limit else None
    if settings.delete_rows == "none" or (settings.delete_rows, settings.rows_to_read) == (
        "successful",
        "erroneous",
    ):
        return None, read, errors
    if (settings.delete_rows, settings.rows_to_read) == ("successful", "all"):
        return good, (eim.unsuccessful(status),), errors
    return read, None, errors


def _flag_column(table: TableSchema, settings: PollerSettings) -> Column:
    if settings.column is None or "value" not in settings.model_fields_set:
        raise ConfigError(
            f"`detect: flag` needs a `column` and a `value` for {table.qualified_name}.",
            "Set them on the poller, or under `overrides`.",
        )
    return table.column(settings.column)


def _flagged(table: TableSchema, settings: PollerSettings) -> Condition:
    column, text = _flag_column(table, settings), settings.value
    if text is None:
        return IsNull(column.name)
    value = _typed(column, text)
    # SQLite keeps whatever it was given in a column like these, be it 1 or 'true'.
    is_loose = column.kind in (Kind.ANY, Kind.BOOLEAN) and value != text
    return In((column.name,), [(value,), (text,)] if is_loose else [(value,)])


def _typed(column: Column, text: str) -> Value:
    """The config's text as a value. For most types, the database reads the text itself."""
    if column.kind is Kind.BOOLEAN:
        return _BOOLEANS.get(text, text)
    if column.kind in (Kind.INTEGER, Kind.DECIMAL, Kind.ANY) and text in _BOOLEANS:
        return int(_BOOLEANS[text])
    return int(text) if column.kind is Kind.ANY and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text


async def _write(source: Source, relation: Relation, settings: PollerSettings, key: tuple[str, ...]) -> Write:
    table = relation.schema
    _require_table(relation, "flagged" if settings.sets_flag else "drained")
    flag = None
    if settings.sets_flag:
        column = _flag_column(table, settings)
        if settings.set is None and not column.nullable:
            raise ConfigError(
                f"`set` is null, but {column.name} is NOT NULL.", "Set a value that it can hold."
            )
        flag = (column.name, None if settings.set is None else _typed(column, settings.set))
    archive = await _archive(source, table, settings.archive) if settings.archive else None
    return Write(table, key, flag, archive)


async def _archive(source: Source, table: TableSchema, wanted: str) -> TableSchema:
    try:
        name = find_table(wanted, await source.tables())
    except TableError as error:
        raise ConfigError(
            f"`archive`: {error}",
            f"To create it: CREATE TABLE {wanted} AS SELECT * FROM {table.qualified_name} WHERE 1 = 0;",
        ) from None
    archive = (await source.describe(name)).schema
    if archive.qualified_name == table.qualified_name:
        raise ConfigError(f"{name} cannot be its own `archive`.", "Name another table, outside `tables`.")
    if missing := [column for column in table.names if match_name(column, archive.names) is None]:
        raise ConfigError(
            f"The archive {name} lacks these columns of {table.qualified_name}: {listing(missing)}.",
            "Add them, so that it keeps whole rows.",
        )
    return archive
