"""Finds a stream's target table, creates it if it is missing, and has it follow the source's columns."""

import logging
from collections.abc import Sequence

import msgspec

from streamer.config.appliers import TargetTableSettings
from streamer.core.apply import shape
from streamer.core.apply.bind import is_valid_name
from streamer.core.apply.shape import Provenance
from streamer.core.apply.table import TargetTable
from streamer.core.errors import DataError, TableError, listing
from streamer.core.names import TableName, match_name
from streamer.core.schema import Column
from streamer.ports.target import Target
from streamer.runtime.applying.transactions import reading, writing

logger = logging.getLogger(__name__)

_LONGEST_NAME = 255


def target_name(
    settings: TargetTableSettings, namespace: str | None, table: str, tables: Sequence[TableName]
) -> TableName:
    """Where a source table's rows go. A name that no event may use raises DataError."""
    if settings.name:
        name = shape.configured_table(settings.name, tables)
    elif is_valid_name(table, _LONGEST_NAME):
        name = shape.default_table(namespace, table, tables)
    else:
        raise DataError(f"{table[:100]!r} cannot be the name of a table.", "42602")
    shape.refuse_reserved(name, name in tables)
    return name


class Tables:
    def __init__(self, applier: str, target: Target) -> None:
        self._applier = applier
        self._target = target

    async def describe(self, name: TableName) -> TargetTable:
        table = await self._target.describe(name)
        if table is None:
            raise TableError(f"Table {name} has gone from the target.")
        return table

    async def create(
        self, name: TableName, source: Provenance, columns: Sequence[Column], key: Sequence[str]
    ) -> TargetTable:
        names = [column.name for column in columns]
        matched = [match_name(field, names) for field in key]
        if not key or None in matched:
            lack = f"have no values for the key ({listing(key)})" if key else "have no key"
            raise TableError(
                f"Table {name} is missing and cannot be created, as its events {lack}.",
                "Set `key` on the poller or under the applier's `tables`, or create it with a primary key.",
            )
        like = msgspec.structs.replace(source.schema, columns=tuple(columns), key=tuple(matched))
        await self._target.create(name, like)
        table = await self.describe(name)
        await self._record(table, source)
        logger.info("table_created", extra={"applier": self._applier, "table": str(table.name)})
        return table

    async def follow(
        self, table: TargetTable, source: Provenance, settings: TargetTableSettings
    ) -> TargetTable:
        """Widen what the source has widened. Two sources share a table only where the config says so."""
        async with reading(self._target, self._applier) as transaction:
            earlier = await transaction.provenance(str(table.name))
        if earlier is None:
            await self._record(table, source)
            return table
        if not settings.name and not earlier.is_same_source(source):
            raise TableError(
                f"Table {table.name} holds the rows of {earlier}, and would mix them with those of {source}.",
                f"Give it a table of its own with `tables: {{{source.topic}: {{name: NAME}}}}`, "
                "or name this one there to share it.",
            )
        if settings.new_columns != "add":
            return table
        if table.is_typed and (wider := shape.widened(table, earlier.schema, source.schema)):
            table = await self.alter(table, source.schema.engine, widened=wider)
        if (merged := earlier.merged(source)) != earlier:
            await self._record(table, merged)
        return table

    async def alter(
        self, table: TargetTable, engine: str, added: Sequence[Column] = (), widened: Sequence[Column] = ()
    ) -> TargetTable:
        await self._target.alter(table, engine, added, widened)
        columns = listing(column.name for column in (*added, *widened))
        action = "columns_added" if added else "columns_widened"
        logger.info(action, extra={"applier": self._applier, "table": str(table.name), "columns": columns})
        return await self.describe(table.name)

    async def _record(self, table: TargetTable, source: Provenance) -> None:
        async with writing(self._target, self._applier) as transaction:
            await transaction.record_provenance(str(table.name), source)
