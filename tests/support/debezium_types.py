"""A table with every PostgreSQL type that Debezium captures, and rows of plain and of extreme values."""

# Each column's type, then a plain value and an extreme one.
TYPES = {
    "boolean": ("true", "false"),
    "smallint": ("7", "-32768"),
    "integer": ("7", "-2147483648"),
    "bigint": ("9007199254740993", "-9223372036854775808"),
    "oid": ("7", "4294967295"),
    "real": ("0.1", "-Infinity"),
    "double precision": ("2418474.1033662776", "NaN"),
    "numeric(12,2)": ("19.90", "-0.01"),
    "numeric(78,0)": ("1234", "9" * 78),
    "numeric": ("1.5", "-0.0000000000000000000000000000001"),
    "money": ("12.34", "-92233720368547758.08"),
    "char(3)": ("abc", "a"),
    "varchar(10)": ("1234", ""),
    "text": ("plain", 'Zoë says "hi"\n\\ 100% 🙂'),
    "citext": ("Mixed", "CASE"),
    "bytea": ("\\x00ff10", "\\x"),
    "bit(1)": ("1", "0"),
    "bit(12)": ("000100000101", "000000000000"),
    "bit varying": ("101", "1000000001"),
    "date": ("2023-03-23", "0044-03-15 BC"),
    "time(3)": ("10:13:23.123", "00:00:00.001"),
    "time": ("10:13:23.123456", "24:00:00"),
    "timetz": ("10:13:23.123456+00", "00:00:00+00"),
    "timestamp(3)": ("2023-03-23 14:30:05.123", "-infinity"),
    "timestamp": ("2023-07-26 10:22:47.048491", "1969-12-31 23:59:59.999999"),
    "timestamp(5)": ("1500-02-28 01:02:03.00001", "infinity"),
    "timestamptz": ("2023-03-23 22:00:10.123456+08", "infinity"),
    "interval": ("01:02:03.000004", "-100:00:00.5"),
    "json": ('{"b": 1,  "a": 0.10}', '"text"'),
    "jsonb": ('{"a": [1, 2.50]}', "null"),
    "hstore": ('a=>"say \\"hi\\""', "b=>NULL"),
    "uuid": ("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "00000000-0000-0000-0000-000000000000"),
    "xml": ("<a>1</a>", "<b/>"),
    "mood": ("glad", "sad"),
    "ltree": ("a.b", "a"),
    "inet": ("192.0.2.1", "2001:db8::1"),
    "cidr": ("192.0.2.0/24", "2001:db8::/32"),
    "macaddr": ("08:00:2b:01:02:03", "00:00:00:00:00:00"),
    "int4range": ("[1,5)", "empty"),
    "daterange": ("[2023-01-01,2023-02-01)", "(,)"),
    "tsvector": ("fat cat", "a:1"),
    "point": ("(1.5,2)", "(-1e-7,0)"),
    "integer[]": ("{1,NULL,3}", "{}"),
    "text[]": ('{a,"b,c"}', '{NULL,"NULL","\\""}'),
    "numeric(6,2)[]": ("{19.90}", "{-1.00,NULL}"),
    "date[]": ("{2023-03-23}", "{1969-12-31}"),
    "timestamp[]": ('{"2023-07-26 10:22:47.048491"}', "{}"),
    "uuid[]": ("{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}", "{}"),
    "jsonb[]": ('{"{\\"a\\": 1}"}', "{}"),
}
PREREQUISITES = """
CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION ltree;
CREATE TYPE mood AS ENUM ('glad', 'sad');
"""
PLAIN, EXTREME = 0, 1


def create(table, types=TYPES):
    """Each column is named after its type."""
    columns = ", ".join(f'"{name}" {name}' for name in types)
    return f"CREATE TABLE {table} (id integer PRIMARY KEY, {columns});"


def insert(table, key, which, types=TYPES):
    values = ", ".join(f"$value${TYPES[name][which]}$value$" for name in types)
    return f"INSERT INTO {table} VALUES ({key}, {values});"


async def texts(database, table, types=TYPES):
    """Every value by its row and column, as the source's type prints it."""
    columns = ", ".join(f'"{name}"::text::{name}::text AS "{name}"' for name in types)
    rows = await database.records(f"SELECT id, {columns} FROM {table}")
    return {(row["id"], name): row[name] for row in rows for name in types}
