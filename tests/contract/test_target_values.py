"""Values arrive exactly, from a source table through the log to a table that the applier creates."""

import base64
import json
import time

import pytest

from streamer.runtime.applying import pages
from tests.support.applying import Applying, c
from tests.support.polling import Polling

OWN_TYPES = """
CREATE TYPE mood AS ENUM ('glad', 'not, "quite"'); CREATE DOMAIN code AS varchar(3);
CREATE TYPE pair AS (n int, s text); CREATE EXTENSION hstore; CREATE EXTENSION citext;
"""
HOSTILE = 'q" b\\ \\n \\. n\n r\r t\t \b\f\v\x01\x7f ]\n[ {,} é😀\u2028'
# A usual value first, and then the odd ones.
POSTGRES = {
    "boolean": ["true", "false"],
    "smallint": ["-32768", "32767"],
    "integer": ["2147483647", "-2147483648"],
    "bigint": ["9007199254740993", "-9223372036854775808"],
    "numeric": ["2418474.1033662776", "9" * 78, "NaN", "-Infinity", "1e-40", "1.500"],
    "numeric(12,2)": ["19.90", "-0.01"],
    "real": ["0.1", "3.4028235e38", "1e-45", "NaN", "-0", "16777216"],
    "double precision": [
        "0.30000000000000004",
        "5e-324",
        "-Infinity",
        "1.7976931348623157e308",
        "-0",
        "1e15",
    ],
    "money": ["-92233720368547758.08", "12.30"],
    "text": [HOSTILE, "", "null", "NULL", "\\N", " "],
    "varchar(5)": ["é😀 ", ""],
    "char(3)": ["a", ""],
    '"char"': ["a"],
    "name": ["a b"],
    "citext": ["MiXed"],
    "bytea": ["\\x00ff5c227b", "\\x", "\\x" + "fb" * 100],
    "date": ["2026-02-28", "0044-03-15 BC", "infinity", "10000-01-01"],
    "time": ["01:02:03.000004", "24:00"],
    "timetz": ["01:02:03.5+05:45"],
    "timestamp": ["2025-03-09 02:30:00.000001", "-infinity", "0001-01-01 BC", "294276-12-31 23:59:59"],
    "timestamp(3)": ["2025-11-02 01:30:00.123"],
    "timestamptz": ["2026-01-01 09:00:00.856665+09", "infinity", "0044-03-15 12:00+00 BC"],
    "interval": ["1 year -2 mons 3 days -04:05:06.000007", "0", "-1 day +2 hours"],
    "uuid": ["00000000-0000-4000-8000-00000000000a"],
    "json": ['{"b":  1.10,\n"a": "\\u00e9\\n"}', "null", '"text"', "[1]"],
    "jsonb": ['{"a": [1.10, 1e30]}', "null", '"text"', "true"],
    "jsonpath": ["$.a[*]"],
    "xml": ['<a b="c">&amp;</a>'],
    "bit(3)": ["101"],
    "varbit": ["10110", ""],
    "inet": ["::1/120", "10.0.0.1"],
    "cidr": ["10.0.0.0/8"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "point": ["(0.1,2)"],
    "line": ["{1,2,3}"],
    "lseg": ["[(0,0),(1,1)]"],
    "box": ["(1,1),(0,0)"],
    "path": ["[(0,0),(1,1)]"],
    "polygon": ["((0,0),(1,1),(1,0))"],
    "circle": ["<(0,0),1>"],
    "tsvector": ["a:1 'b c':2"],
    "tsquery": ["a & !b"],
    "int4range": ["[1,5)", "empty"],
    "tstzrange": ["[2026-01-01 00:00+09,)"],
    "nummultirange": ["{[1.0,2),[3,4)}"],
    "oid": ["4294967295"],
    "pg_lsn": ["16/B374D848"],
    "pg_snapshot": ["10:20:10,14"],
    "hstore": ['a=>"b c", d=>NULL'],
    "mood": ["glad", 'not, "quite"'],
    "code": ["abc"],
    "pair": ['(1,"a, b")', "(,)"],
    "int[]": ["{1,NULL}", "{{1,2},{3,NULL}}", "[0:1]={1,2}", "{}"],
    "boolean[]": ["{t,f,NULL}", "{{t},{f}}"],
    "text[]": ['{"a\\"\\\\\n",NULL,"NULL","","{x}"," y "}', '{{a},{"b,c"}}'],
    "varchar(3)[]": ["{abc}", "[0:0]={abc}"],
    "numeric[]": ["{1.10,NaN}"],
    "float8[]": ["{0.1,1e300}", "{NaN,-0}"],
    "money[]": ["{1.50}"],
    "bytea[]": ['{"\\\\x6162",NULL}', '[0:0]={"\\\\x61"}'],
    "timestamptz[]": ['{"2026-01-01 09:00+09",infinity}'],
    "jsonb[]": ['{"{\\"a\\": 1}","[1]"}'],
    "box[]": ["{(1,1),(0,0);(2,2),(0,0)}"],
    "mood[]": ["{glad}"],
    "code[]": ["{abc}"],
    "pair[]": ['{"(1,a)"}'],
}
SQLITE_VALUES = [
    *(None, 0, -(2**63), 2**63 - 1, 0.1, 1.0, 1e300, float("inf"), b"\x00\xff", b""),
    *("", "02", "1.10", "a\0b", HOSTILE, "2019-06-18 05:31:22", '{"base64": "YQ=="}', "Infinity", "[1]"),
]
SQLITE_TYPES = [
    "",
    "INTEGER",
    "REAL",
    "TEXT",
    "BLOB",
    "NUMERIC",
    "VARCHAR(2)",
    "DECIMAL(5,1)",
    "BOOLEAN",
    "DATETIME",
]


async def copy(tmp_path, source, target, **poller):
    await Polling(tmp_path, source.reader_url, table="t", **poller).once()
    applying = Applying(tmp_path, target, topics=["p"], table_errors={"retries": 0})
    report = await applying.once()
    assert ([one.message for one in await applying.kept()], report.last_error) == ([], None)


async def fill_postgres(source, repeats):
    """Each page has one of each type's values, and the usual ones fill two."""
    columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(POSTGRES))
    await source.execute(f"CREATE TABLE t (id serial PRIMARY KEY, {columns})")
    for variant in (0, *range(7)):
        cells = (
            f"$v${its[variant]}$v$::{kind}" if its[variant:] else "NULL" for kind, its in POSTGRES.items()
        )
        await source.execute(
            f"INSERT INTO t SELECT nextval('t_id_seq'), {', '.join(cells)} FROM generate_series(1, {repeats})"
        )


def differences(ours, theirs):
    assert len(ours) == len(theirs)
    pairs = (zip(one.items(), other.values(), strict=True) for one, other in zip(ours, theirs, strict=True))
    return {
        (name, mine, other) for pair in pairs for (name, mine), other in pair if repr(mine) != repr(other)
    }


@pytest.mark.parametrize("repeats", [1, 100], ids=["statements", "copy"])
async def test_every_postgres_type_arrives_in_postgres_as_it_was(
    tmp_path, new_database, monkeypatch, repeats
):
    source, target = await new_database("postgres"), await new_database("postgres")
    for database in (source, target):
        await database.execute(OWN_TYPES)
    hostile = [
        "TimeZone = 'Asia/Kolkata'",
        "DateStyle = German",
        "IntervalStyle = sql_standard",
        "array_nulls = off",
    ]
    name = await target.value("SELECT current_database()")
    await target.execute("".join(f"ALTER DATABASE {name} SET {setting};" for setting in hostile))
    monkeypatch.setattr(pages, "_MOST_RECORDS", repeats)
    await fill_postgres(source, repeats)
    as_text = f"SELECT {', '.join(f'c{n}::text' for n in range(len(POSTGRES)))} FROM t ORDER BY id"

    await copy(tmp_path, source, target, detect="diff")
    assert await target.types("t") == await source.types("t")
    assert not differences(await source.records(as_text), await target.records(as_text))

    await source.execute("UPDATE t SET c2 = 7")
    await target.execute("UPDATE t SET " + ", ".join(f"c{n} = NULL" for n in range(len(POSTGRES))))
    await copy(tmp_path, source, target, detect="diff")
    assert not differences(await source.records(as_text), await target.records(as_text))


async def test_every_postgres_type_arrives_in_sqlite_as_its_event_has_it(
    tmp_path, postgres, sqlite, monkeypatch
):
    await postgres.execute(OWN_TYPES)
    await fill_postgres(postgres, 1)
    monkeypatch.setattr(pages, "_MOST_RECORDS", 1)
    await copy(tmp_path, postgres, sqlite, detect="diff")

    events = await Polling(tmp_path, postgres.url).new_events()
    kinds = ["id", *POSTGRES]
    for sent, row in zip(events, await sqlite.rows("SELECT * FROM t ORDER BY id"), strict=True):
        for kind, value, stored in zip(kinds, sent["after"].values(), row, strict=True):
            if isinstance(value, list):
                stored = json.loads(stored)
            elif isinstance(stored, bytes):
                stored = base64.b64encode(stored).decode()
            elif isinstance(stored, float):
                value = float(value)
            assert stored == value, kind


async def test_any_value_in_any_sqlite_column_arrives_in_sqlite_as_it_was(
    tmp_path, new_database, monkeypatch
):
    source, target = await new_database("sqlite"), await new_database("sqlite")
    names = [f"c{n}" for n in range(len(SQLITE_TYPES))]
    columns = ", ".join(map(" ".join, zip(names, SQLITE_TYPES, strict=True)))
    await source.execute(f"CREATE TABLE t (id INTEGER PRIMARY KEY, {columns})")
    for value in SQLITE_VALUES:
        await source.execute(f"INSERT INTO t VALUES (NULL{', ?1' * len(names)})", value)
    monkeypatch.setattr(pages, "_MOST_RECORDS", 1)
    await copy(tmp_path, source, target, detect="diff")
    assert not differences(await source.records("SELECT * FROM t"), await target.records("SELECT * FROM t"))


async def test_sqlite_values_arrive_in_postgres(tmp_path, sqlite, postgres):
    row = (2**63 - 1, 0.1, "a\n", b"\x00\xff", 1.25, 1, "2019-06-18 05:31:22.5", "x")
    await sqlite.execute(
        "CREATE TABLE t (i INTEGER PRIMARY KEY, r REAL, s TEXT, b BLOB, n NUMERIC,"
        " f BOOLEAN, at DATETIME, anything)"
    )
    await sqlite.execute("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row)
    await copy(tmp_path, sqlite, postgres, detect="diff")
    assert await postgres.rows("SELECT i, r, s, b, n::float8, f::int, at::text, anything FROM t") == [row]


# A column's type, a value in JSON, and the text that it is stored as, or None where it must be refused.
EXACT_OR_REFUSED = [
    ("text", '"a\\u0000b"', None),
    ("varchar(3)", '"abc "', None),
    ("varchar(3)[]", '["abcd"]', None),
    ("code", '"abcd"', None),
    ("bit(3)", '"1010"', None),
    ("mood", '"sad"', None),
    ("numeric", "2418474.1033662776", "2418474.1033662776"),
    ("numeric", "9" * 78, "9" * 78),
    ("numeric", '"NaN"', "NaN"),
    ("numeric(5,1)", '"1.25"', None),
    ("bigint", "9" * 78, None),
    ("integer", "1.5", None),
    ("real", "2418474.1033662776", None),
    ("double precision", "9007199254740993", None),
    ("date", '"2026-01-01T10:00:00"', None),
    ("timestamp(0)", '"2026-01-01T10:00:00.5"', None),
    ("timestamp", '"-infinity"', "-infinity"),
    ("timestamp", '"2025-03-09T02:30:00"', "2025-03-09 02:30:00"),
    ("date", '"2025-03-09"', "2025-03-09"),
    ("jsonb", '"{\\"a\\": 1.10}"', '{"a": 1.10}'),
    ("jsonb", '{"a": 1.10}', '{"a": 1.10}'),
    ("text[]", '["a,b", null]', '{"a,b",NULL}'),
]


@pytest.mark.parametrize("zone", ["CST-8", "EST5"])
async def test_a_value_is_exact_or_a_data_error_in_any_zone(tmp_path, postgres, monkeypatch, request, zone):
    request.addfinalizer(time.tzset)
    columns = ", ".join(f"c{n} {kind}" for n, (kind, _, _) in enumerate(EXACT_OR_REFUSED))
    await postgres.execute(f"{OWN_TYPES} CREATE TABLE items (id int PRIMARY KEY, {columns})")
    applying = Applying(tmp_path, postgres)
    blanks = (c(n, **{f"c{n}": "?"}) for n in range(len(EXACT_OR_REFUSED)))
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        cases = zip(blanks, EXACT_OR_REFUSED, strict=True)
        await applying.once(*((key, value.replace(b'"?"', case[1].encode())) for (key, value), case in cases))
    refused = [offset for offset, *_ in await applying.exceptions()]
    for n, (kind, sent, stored) in enumerate(EXACT_OR_REFUSED):
        found = await postgres.column(f"SELECT c{n}::text FROM items WHERE id = {n}")
        assert (found, n in refused) == (([stored], False) if stored else ([], True)), (kind, sent)
