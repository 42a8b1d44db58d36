"""Tables, columns and keys, from catalogs that any role may read."""

from collections.abc import Sequence

import asyncpg

from streamer.core.findings import Finding
from streamer.core.names import OWN_TABLE_PREFIX, TableName
from streamer.core.schema import Column, Kind, TableSchema
from streamer.core.selection import Relation
from streamer.databases.postgres.connection import quote_name, quote_text

ENGINE = "postgresql"
SHAPE_CHANGED = "Streamer will read the columns anew"
_SYSTEM_COLUMNS = ("tableoid", "ctid", "xmin")  # which a queue reads too

_KINDS: dict[str, tuple[Kind, int | None]] = {
    "bool": (Kind.BOOLEAN, None),
    "int2": (Kind.INTEGER, 16),
    "int4": (Kind.INTEGER, 32),
    "int8": (Kind.INTEGER, 64),
    "oid": (Kind.INTEGER, 64),
    "float4": (Kind.FLOAT, 32),
    "float8": (Kind.FLOAT, 64),
    "numeric": (Kind.DECIMAL, None),
    "money": (Kind.DECIMAL, None),
    "text": (Kind.TEXT, None),
    "name": (Kind.TEXT, None),
    "varchar": (Kind.TEXT, None),
    "bpchar": (Kind.TEXT, None),
    "bytea": (Kind.BYTES, None),
    "date": (Kind.DATE, None),
    "time": (Kind.TIME, None),
    "timestamp": (Kind.TIMESTAMP, None),
    "timestamptz": (Kind.TIMESTAMPTZ, None),
    "uuid": (Kind.UUID, None),
    "json": (Kind.JSON, None),
    "jsonb": (Kind.JSON, None),
}

_TABLES = """
SELECT n.nspname, c.relname, pg_table_is_visible(c.oid), c.relkind IN ('v', 'm'), c.relispartition
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
ORDER BY 1, 2
"""

_ATTRIBUTES = """
SELECT a.attname, a.atttypid, a.atttypmod, NOT a.attnotnull AS nullable, current_database() AS database,
       (SELECT array_position(k.conkey, a.attnum) FROM pg_constraint k
        WHERE k.conrelid = a.attrelid AND k.contype = 'p') AS key_place
FROM pg_attribute a
WHERE a.attrelid = to_regclass($1) AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attnum
"""

# A primary key does not reach the tables that inherit, whose rows a read includes.
_RELATION = """
SELECT relkind IN ('r', 'p') AS is_table, row_security_active(oid) AS hides_rows,
       relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) AS has_heirs
FROM pg_class c WHERE oid = to_regclass($1)
"""

# Each type is unwrapped, through domains and arrays, down to the base type of its values.
_BASE_TYPES = """
WITH RECURSIVE step (place, native, type, modifier, is_array, depth) AS (
    SELECT place, format_type(type, modifier), type, modifier, false, 0
    FROM unnest($1::oid[], $2::int[]) WITH ORDINALITY AS given (type, modifier, place)
  UNION ALL
    SELECT place, native, CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
           CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE modifier END, is_array OR t.typtype <> 'd', depth + 1
    FROM step JOIN pg_type t ON t.oid = step.type
    WHERE t.typtype = 'd' OR (t.typinput = 'array_in'::regproc AND t.typdelim = ',' AND NOT is_array)
)
SELECT DISTINCT ON (place) native, modifier, is_array,
       CASE WHEN t.typnamespace = 'pg_catalog'::regnamespace THEN t.typname END AS base
FROM step JOIN pg_type t ON t.oid = step.type
ORDER BY place, depth DESC
"""


def qualified(namespace: str | None, table: str) -> str:
    return ".".join(quote_name(part) for part in (namespace, table) if part)


def shape_guard(table: TableSchema) -> str:
    """A statement that fails unless the table is still as described, and that keeps it so until the commit.

    After an ALTER, values would be spelled as their old types. Naming the table takes the lock; and a COPY
    that itself waited for that lock would find a rewritten table empty.
    """
    name = qualified(table.namespace, table.table)
    own = (column for column in table.columns if column.name not in _SYSTEM_COLUMNS)
    described = quote_text(",".join(f"{column.name} {column.native}" for column in own))
    return (
        f"SELECT (SELECT 1 FROM ONLY {name} WHERE false), CAST(CASE "
        f"string_agg(attname || ' ' || format_type(atttypid, atttypmod), ',' ORDER BY attnum) "
        f"WHEN {described} THEN 'true' ELSE '{SHAPE_CHANGED}' END AS boolean) FROM pg_catalog.pg_attribute "
        f"WHERE attrelid = {quote_text(name)}::regclass AND attnum > 0 AND NOT attisdropped;"
    )


async def list_tables(connection: asyncpg.Connection) -> list[TableName]:
    """A partition counts as a view, so that a pattern takes its rows once, through the parent."""
    return [
        TableName(namespace, name, visible, is_view or is_partition)
        for namespace, name, visible, is_view, is_partition in await connection.fetch(_TABLES)
        if not name.startswith(OWN_TABLE_PREFIX)
    ]


async def table_schema(connection: asyncpg.Connection, table: TableName) -> TableSchema | None:
    attributes = await connection.fetch(_ATTRIBUTES, qualified(table.namespace, table.name))
    if not attributes:
        return None
    columns = await columns_of(connection, [tuple(attribute)[:4] for attribute in attributes])
    key = sorted((row["key_place"], row["attname"]) for row in attributes if row["key_place"])
    database = attributes[0]["database"]
    return TableSchema(ENGINE, database, table.namespace, table.name, columns, tuple(name for _, name in key))


async def relation_of(connection: asyncpg.Connection, table: TableName) -> Relation | None:
    schema = await table_schema(connection, table)
    facts = await connection.fetchrow(_RELATION, qualified(table.namespace, table.name))
    if schema is None or facts is None:
        return None
    hiding = Finding(
        "warning",
        f"{table} has row-level security. Rows that it hides from this user are not sent, and a sweep takes "
        "one that it comes to hide for deleted. To read them all, give the user a policy or BYPASSRLS.",
    )
    note = hiding if facts["hides_rows"] else None
    return Relation(schema, facts["is_table"], note=note, enforces_key=not facts["has_heirs"])


async def columns_of(
    connection: asyncpg.Connection, attributes: Sequence[tuple[str, int, int, bool]]
) -> tuple[Column, ...]:
    """From each column's name, type oid, type modifier and whether it may be null."""
    names, types, modifiers, nullables = zip(*attributes, strict=True)
    bases = await connection.fetch(_BASE_TYPES, types, modifiers)
    return tuple(map(_column, names, nullables, bases))


def _column(name: str, nullable: bool, base: asyncpg.Record) -> Column:
    kind, size = _KINDS.get(base["base"], (Kind.OTHER, None))
    scale = None
    modifier = base["modifier"] - 4  # the length of a value's header is counted in
    if modifier >= 0 and kind is Kind.TEXT:
        size = modifier
    elif modifier >= 0 and kind is Kind.DECIMAL:
        size, scale = modifier >> 16, ((modifier & 0x7FF) ^ 1024) - 1024  # the scale is 11 signed bits
    return Column(name, kind, base["native"], nullable, base["is_array"], size, scale)
