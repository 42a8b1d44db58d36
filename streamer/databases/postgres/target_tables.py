"""What a PostgreSQL table demands of a write, and the types of the tables that we create."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import asyncpg
import msgspec

from streamer.core.apply.shape import INFERRED
from streamer.core.apply.table import Strictness, TargetTable
from streamer.core.names import TableName
from streamer.core.schema import Column, Kind, TableSchema
from streamer.databases.postgres.catalog import ENGINE, qualified, table_schema
from streamer.databases.postgres.connection import quote_name

_TRAITS = """
WITH family AS (SELECT to_regclass($1) AS oid UNION SELECT relid FROM pg_partition_tree(to_regclass($1)))
SELECT n.nspname, pg_table_is_visible(c.oid) AS is_visible,
       c.relrowsecurity OR c.relhasrules
           OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid IN (TABLE family) AND NOT tgisinternal)
           AS is_watched,
       EXISTS (SELECT FROM pg_constraint WHERE contype IN ('f', 'x')
               AND (conrelid IN (TABLE family) OR confrelid IN (TABLE family)))
           OR (SELECT count(*) > 1 FROM pg_index WHERE indrelid = c.oid AND indisunique) AS is_linked,
       c.relkind <> 'r' OR c.relispartition OR c.relchecks > 0
           OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid
                      AND (indexprs IS NOT NULL OR indpred IS NOT NULL)) AS is_checked,
       ARRAY(SELECT array_to_string((indkey::int2[])[0:indnkeyatts - 1], ' ') FROM pg_index
             WHERE indrelid = c.oid AND indisunique AND indisvalid AND indimmediate
               AND indexprs IS NULL AND indpred IS NULL
             ORDER BY indisprimary DESC, indexrelid) AS unique_keys
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass($1)
"""
# A domain is cast as its base type, since a cast to the domain would cut a long value.
_COLUMNS = """
WITH RECURSIVE base (attnum, type, depth) AS (
    SELECT attnum, atttypid, 0 FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0
  UNION ALL
    SELECT attnum, typbasetype, depth + 1 FROM base JOIN pg_type t ON t.oid = base.type WHERE typtype = 'd'
)
SELECT DISTINCT ON (a.attnum) a.attnum, a.attname, format_type(base.type, -1) AS base,
       a.atttypid, a.atttypmod,
       a.attnotnull AND NOT a.atthasdef AND a.attidentity = '' AS is_required,
       a.attgenerated <> '' AS is_computed, a.attidentity = 'a' AS is_always_identity,
       NOT coalesce(l.collisdeterministic, true) AS is_loose, base.depth > 0 AS is_domain,
       t.typcategory <> 'A' AND t.typdelim = ',' AS is_scalar
FROM pg_attribute a JOIN base USING (attnum) JOIN pg_type t ON t.oid = base.type
     LEFT JOIN pg_collation l ON l.oid = a.attcollation
WHERE a.attrelid = to_regclass($1) AND NOT a.attisdropped
ORDER BY a.attnum, base.depth DESC
"""
_NAME = r'(?:[a-z_][a-z0-9_]*|"[^"\0]+")'
_TYPE_NAME = re.compile(rf"{_NAME}(\.{_NAME})?( [a-z]+)*(\([\w,-]+\))?( [a-z]+)*(\[\])?", re.ASCII)
_TYPES = {
    Kind.BOOLEAN: "boolean",
    Kind.BYTES: "bytea",
    Kind.DATE: "date",
    Kind.TIME: "time",
    Kind.TIMESTAMP: "timestamp",
    Kind.TIMESTAMPTZ: "timestamptz",
    Kind.UUID: "uuid",
    Kind.JSON: "json",
}


@dataclass
class Dialect:
    casts: Mapping[str, str]  # what follows `text::` for each column
    types: Mapping[str, str]  # the type's oid and modifier, for the columns that `array_in` can read
    uncopyable: frozenset[str]
    always_identity: frozenset[str]
    new_in_a_row: int = field(default=0, compare=False)  # rows copied since one last met its key


async def describe(connection: asyncpg.Connection, table: TableName) -> TargetTable | None:
    relation = qualified(table.namespace, table.name)
    traits = await connection.fetchrow(_TRAITS, relation)
    if traits is None:
        return None
    table = TableName(traits["nspname"], table.name, traits["is_visible"])
    schema = await table_schema(connection, table)
    if schema is None:
        return None
    columns = await connection.fetch(_COLUMNS, relation)
    names = {str(column["attnum"]): column["attname"] for column in columns}
    keys = [tuple(map(names.__getitem__, key.split())) for key in traits["unique_keys"]]

    def having(trait: str) -> frozenset[str]:
        return frozenset(column["attname"] for column in columns if column[trait])

    # Money's own text follows the locale.
    money = {column["attname"] for column in columns if column["base"].startswith("money")}
    dialect = Dialect(
        casts={c["attname"]: re.sub(r"^money(\[\])?$", r"numeric\1::\g<0>", c["base"]) for c in columns},
        types={
            column["attname"]: f"{column['atttypid']}, {column['atttypmod']}"
            for column in columns
            if column["is_scalar"] and column["attname"] not in money
        },
        uncopyable=frozenset(money),
        always_identity=having("is_always_identity"),
    )
    loose = having("is_loose") | {column.name for column in schema.columns if _equals_loosely(column)}
    unvetted = any(
        c["attname"] not in dialect.types and (c["atttypmod"] >= 0 or c["is_domain"]) for c in columns
    )
    levels = {
        Strictness.PLAIN: True,
        Strictness.CHECKED: traits["is_checked"] or unvetted or having("is_computed"),
        Strictness.LINKED: traits["is_linked"],
        Strictness.WATCHED: traits["is_watched"] or any(name in loose for key in keys for name in key),
    }
    return TargetTable(
        table,
        schema if keys and set(keys[0]) == set(schema.key) else _without_key(schema),
        unique_keys=tuple(dict.fromkeys(keys)),
        strictness=max(level for level, holds in levels.items() if holds),
        required=having("is_required"),
        computed=having("is_computed"),
        dialect=dialect,
    )


def _without_key(schema: TableSchema) -> TableSchema:
    """ON CONFLICT cannot use a deferrable primary key."""
    return msgspec.structs.replace(schema, key=())


def _equals_loosely(column: Column) -> bool:
    """Whether one source may spell equal values differently, as it does 'a' and 'A' in citext."""
    return column.native.endswith("citext") or column.native.startswith("interval")


async def definition(connection: asyncpg.Connection, column: Column, engine: str) -> tuple[str, str]:
    """The column's quoted name and its type: the source's own if this database has it."""
    is_native = engine in (ENGINE, INFERRED) and await _is_type(connection, column.native)
    nearest = _nearest_type(column) + ("[]" if column.array else "")
    return quote_name(column.name), column.native if is_native else nearest


async def _is_type(connection: asyncpg.Connection, name: str) -> bool:
    """The pattern rules out comments and second statements, and the server all else but a type's name."""
    if not _TYPE_NAME.fullmatch(name):
        return False
    await connection.execute("SAVEPOINT type_name")
    try:
        sql = "SELECT typtype <> 'p' FROM pg_type WHERE oid = to_regtype($1)"
        is_type = bool(await connection.fetchval(sql, name))
    except (asyncpg.SyntaxOrAccessError, asyncpg.DataError, asyncpg.InvalidSchemaNameError):
        is_type = False
    await connection.execute("ROLLBACK TO type_name; RELEASE type_name")
    return is_type


def _nearest_type(column: Column) -> str:
    size, scale = column.size, column.scale or 0
    if column.kind is Kind.INTEGER:
        bits = (size or 64) + ("unsigned" in column.native)
        return (
            "smallint"
            if bits <= 16
            else "integer"
            if bits <= 32
            else "bigint"
            if bits <= 64
            else "numeric(20)"
        )
    if column.kind is Kind.FLOAT:
        return "real" if size == 32 else "double precision"
    if column.kind is Kind.DECIMAL:
        return f"numeric({size},{scale})" if size and 0 <= scale <= size <= 1000 else "numeric"
    if column.kind is Kind.TEXT and size and 0 < size <= 10_485_760:
        return f"varchar({size})"
    return _TYPES.get(column.kind, "text")
