"""Siebel's interface tables, on every engine."""

import pytest

from streamer.core.eim import parse_filter
from streamer.core.errors import ConfigError, StopError
from tests.support.polling import Polling

STATUSES = ["IMPORTED", "EXPORTED", "MERGED", "DELETED", "FOR_IMPORT", "FOR_MERGE", "FOR_DELETE", "DUP", None]
SUCCESSFUL, PENDING, ERRONEOUS = [0, 1, 2, 3], [4, 5, 6], [7, 8]
ALL = SUCCESSFUL + PENDING + ERRONEOUS


@pytest.fixture
async def siebel(database, tmp_path):
    rows = ", ".join(f"({n}, 1, {repr(one) if one else 'NULL'}, 'n{n}')" for n, one in enumerate(STATUSES))
    for table in ("eim_a", "eim_b"):
        await database.execute(
            f"CREATE TABLE {table} (row_id integer, if_row_batch_num integer, if_row_stat text, name text);"
            f"INSERT INTO {table} VALUES {rows}"
        )
    return lambda **settings: Polling(tmp_path, database.url, detect="eim", **settings)


async def sent(polling, table=None):
    events = await polling.once()
    if table:
        events = await polling.new_events(f"p.{'public.' * polling.url.startswith('postgres')}{table}")
    assert {event["op"] for event in events} <= {"r"}
    return sorted(event["after"]["row_id"] for event in events)


async def left(database, table="eim_a"):
    return await database.column(f"SELECT row_id FROM {table} ORDER BY 1")


@pytest.mark.parametrize(
    ("rows_to_read", "read"), [("successful", SUCCESSFUL), ("erroneous", ERRONEOUS), ("all", ALL)]
)
@pytest.mark.parametrize(
    ("delete_rows", "deletable"), [("successful", SUCCESSFUL), ("all", ALL), ("none", [])]
)
async def test_only_rows_that_were_sent_are_deleted(
    database, siebel, rows_to_read, read, delete_rows, deletable
):
    polling = siebel(table="EIM_A", rows_to_read=rows_to_read, delete_rows=delete_rows)
    assert (await sent(polling), await sent(polling)) == (read, [])
    assert await left(database) == [row for row in ALL if not (row in read and row in deletable)]


async def test_a_row_that_stays_is_sent_again_when_it_changes(database, siebel):
    polling = siebel(table="eim_a", delete_rows="successful")
    await polling.once()
    await database.execute(
        "UPDATE eim_a SET name = 'x' WHERE row_id = 7;"
        "UPDATE eim_a SET if_row_stat = 'IMPORTED' WHERE row_id = 4;"
        "INSERT INTO eim_a VALUES (8, 2, NULL, 'n8')"
    )
    assert await sent(polling) == [4, 7, 8]
    assert await left(database) == [5, 6, 7, 8, 8]


async def test_filters_and_overrides_hold_for_each_table(database, siebel):
    polling = siebel(
        tables=["EIM_A", "EIM_B"],
        rows_to_read="successful",
        where="row_id <> 1",
        filter="[EIM_A:NAME <> 'a]:[b' and row_id < 2 or row_id = 3][eim_b:name like 'n8%']",
        overrides={
            "EIM_B": {"rows_to_read": "erroneous", "delete_rows": "all"},
            "EIM_A": {"rows_to_read": None},
        },
    )
    assert (await sent(polling, "eim_a"), await sent(polling, "eim_b")) == ([0, 3], [8])
    assert (await left(database), await left(database, "eim_b")) == (ALL, ALL[:-1])


async def test_the_error_limit_stops_the_whole_poller_whatever_it_reads(database, siebel):
    polling = siebel(tables=["eim_a"], rows_to_read="successful", delete_rows="all", error_count_limit=2)
    with pytest.raises(StopError, match="2 or more erroneous rows"):
        await polling.once()
    assert await left(database) == ALL

    polling.settings["error_count_limit"] = 3
    assert await sent(polling, "eim_a") == SUCCESSFUL


@pytest.mark.parametrize(
    ("text", "reason"), [("[eim_b:1 = 1]", "not among the poller's tables"), ("[eim_a:a][EIM_A:b]", "twice")]
)
async def test_a_filter_names_each_of_the_pollers_tables_at_most_once(siebel, text, reason):
    with pytest.raises(ConfigError, match=reason):
        await siebel(tables=["eim_a"], filter=text).once()


def test_brackets_and_colons_in_sql_belong_to_the_clause():
    clauses = ["a = 'it''s ]:['", 'b::int = ANY(ARRAY[1]) /* ] */ and "c]" = 1']
    assert parse_filter(f" [A:{clauses[0]}]\n[s.B: {clauses[1]}] ") == [
        ("A", clauses[0]),
        ("s.B", clauses[1]),
    ]


@pytest.mark.parametrize("text", ["A:x", "[A x]", "[A:x", "[A:]", "[A:x = 'y]", "[A:x] y"])
def test_a_malformed_filter_is_refused(text):
    with pytest.raises(ConfigError, match="`filter` has"):
        parse_filter(text)
