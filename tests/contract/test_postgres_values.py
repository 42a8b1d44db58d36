"""The page encoder against plain per-value references."""

import base64
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.core.schema import Column, Kind
from streamer.databases.postgres.encode import decode
from tests.support.polling import Polling

ESCAPES = {"\\": "\\\\", "\b": "\\b", "\f": "\\f", "\n": "\\n", "\r": "\\r", "\t": "\\t", "\v": "\\v"}
TEXT = st.text(
    st.sampled_from('\\"Nvnu%b\b\f\n\r\t\v\x01\x1f\x7f é😀') | st.characters(min_codepoint=1, codec="utf-8")
)


def float_text(value):
    special = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
    return special.get(repr(value), repr(value).removesuffix(".0"))


# Each kind's values, as PostgreSQL prints them and as an event must hold them.
KINDS = {
    Kind.TEXT: TEXT.map(lambda text: (text, text)),
    Kind.INTEGER: st.integers(-(2**63), 2**63 - 1).map(lambda number: (str(number), number)),
    Kind.FLOAT: st.floats().map(lambda x: (float_text(x), x if math.isfinite(x) else float_text(x))),
    Kind.BOOLEAN: st.booleans().map(lambda truth: ("t" if truth else "f", truth)),
    Kind.BYTES: st.binary(max_size=200).map(
        lambda data: (base64.encodebytes(data).decode().rstrip(), base64.b64encode(data).decode())
    ),
    Kind.TIMESTAMPTZ: st.datetimes().map(lambda moment: (str(moment), moment.isoformat() + "Z"))
    | st.just(("infinity", "infinity")),
}


def copy_line(texts):
    cells = ("\\N" if text is None else "".join(ESCAPES.get(char, char) for char in text) for text in texts)
    return "\t".join(cells) + "\n"


@settings(max_examples=200)
@given(st.data(), st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=4))
def test_a_page_decodes_as_its_values_would_one_by_one(data, kinds):
    row = st.tuples(*(KINDS[kind] | st.just((None, None)) for kind in kinds))
    rows = data.draw(st.lists(row, min_size=1, max_size=5))
    columns = [Column(f'c%b"{place}', kind, "") for place, kind in enumerate(kinds)]

    decoded = decode("".join(copy_line(text for text, _ in row) for row in rows).encode(), columns)

    found = [list(json.loads(text).values()) for text in decoded.objects()]
    assert found == [[value for _, value in row] for row in rows]


@given(st.sampled_from(list(KINDS)), st.lists(TEXT, min_size=1, max_size=3))
def test_a_column_that_changed_its_type_still_gives_json(kind, texts):
    decoded = decode("".join(copy_line([text]) for text in texts).encode(), [Column("c", kind, "")])

    assert len([json.loads(text) for text in decoded.objects()]) == len(texts)


TYPES = [
    ("numeric", "1.5", "1.5"),
    ("numeric(10,2)", "19.9", "19.90"),
    ("numeric", "1" + "0" * 77, "1" + "0" * 77),
    ("numeric", "NaN", "NaN"),
    ("money", "12.30", "12.30"),
    ("real", "0.1", 0.1),
    ("float8", "0.30000000000000004", 0.30000000000000004),
    ("float8", "-Infinity", "-Infinity"),
    ("bytea", "\\x" + "ff" * 100, base64.b64encode(b"\xff" * 100).decode()),
    ("date", "0044-03-15 BC", "0044-03-15 BC"),
    ("time", "24:00", "24:00:00"),
    ("timestamp", "2025-03-09 02:30", "2025-03-09T02:30:00"),
    ("timestamp", "10000-01-01", "10000-01-01T00:00:00"),
    ("timestamptz", "2026-01-01 09:00:00.856665+09", "2026-01-01T00:00:00.856665Z"),
    ("timestamptz", "0044-03-15 12:00+00 BC", "0044-03-15 12:00:00+00 BC"),
    ("timestamptz", "-infinity", "-infinity"),
    ("interval", "1 year 1 mon 3 s", "P1Y1MT3S"),
    ("json", '{"a":\n 1.10}', '{"a":\n 1.10}'),
    ("jsonb", "null", "null"),
    ("mood", "glad", "glad"),
    ("price", "3", "3.0"),
    ("daterange", "[2026-01-01,2026-02-01)", "[2026-01-01,2026-02-01)"),
    ("point", "(1,2)", "(1,2)"),
    ("int[]", "{{1,2},{3,NULL}}", [[1, 2], [3, None]]),
    ("int[]", "[0:1]={1,2}", "[0:1]={1,2}"),
    ("int[]", "{}", []),
    ("text[]", '{"a\\"\\\\\n",NULL,"NULL"}', ['a"\\\n', None, "NULL"]),
    ("numeric[]", "{1.10,NaN}", ["1.10", "NaN"]),
    ("float8[]", "{0.1,NaN}", [0.1, "NaN"]),
    ("bytea[]", '{"\\\\x6162"}', ["YWI="]),
    ("timestamptz[]", '{"2026-01-01 09:00+09",infinity}', ["2026-01-01T00:00:00Z", "infinity"]),
    ("jsonb[]", '{"{\\"a\\": 1}"}', ['{"a": 1}']),
    ("mood[]", "{glad}", ["glad"]),
]


@pytest.mark.parametrize(
    "origin", [{"table": "t"}, {"query": "SELECT * FROM t", "key": ["id"]}], ids=["table", "query"]
)
async def test_every_type_has_its_form_whatever_the_session_settings(postgres, tmp_path, origin):
    name = await postgres.value("SELECT current_database()")
    hostile = [
        "TimeZone = 'Asia/Kolkata'",
        "DateStyle = German",
        "extra_float_digits = 0",
        "bytea_output = escape",
    ]
    await postgres.execute(
        "CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN price AS numeric(5,1);"
        f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'c{n} {one[0]}' for n, one in enumerate(TYPES))});"
        f"INSERT INTO t VALUES (1, {', '.join(f'$${one[1]}$$' for one in TYPES)}); INSERT INTO t VALUES (2);"
        + "".join(f"ALTER DATABASE {name} SET {setting};" for setting in hostile)
    )

    filled, empty = await Polling(tmp_path, postgres.reader_url, **origin).once()

    assert list(filled["after"].values())[1:] == [one[2] for one in TYPES]
    assert list(empty["after"].values())[1:] == [None] * len(TYPES)
