"""The promises of the Source port, on every engine."""

from contextlib import aclosing
from dataclasses import replace

import pytest

from streamer.core.errors import ConfigError, TableError
from streamer.core.names import find_table
from streamer.core.schema import Kind
from streamer.core.selection import AnyOf, Compare, In, IsNull, Mark, Not, Select, UserSql
from streamer.databases.registry import open_source
from tests.support.logs import closing

ENGINES = ["postgres", "sqlite", "mysql", "firebird"]
HOSTILE = 'it\'s "so" $1 :a %s ? ; -- é😀'


class Shop:
    """Names are looked up without regard to case, since some engines fold them up and others down."""

    def __init__(self, database, source):
        self.database = database
        self.source = source

    async def relation(self, table="items"):
        return await self.source.describe(find_table(table, await self.source.tables()))

    async def select(self, *columns, order=("id",), table="items", **fields):
        relation = await self.relation(table)
        names = [tuple(relation.schema.column(name).name for name in some) for some in (columns, order)]
        return Select(relation, names[0], order=names[1], **fields)

    async def name(self, column):
        return (await self.relation()).schema.column(column).name

    async def rows(self, select):
        async with aclosing(self.source.read(select)) as pages:
            return [rows.values(index, select.columns) async for rows in pages for index in range(len(rows))]

    async def ids(self, **fields):
        return [row[0] for row in await self.rows(await self.select("id", **fields))]


@pytest.fixture(params=ENGINES)
async def shop(request, new_database, tmp_path):
    database = await new_database(request.param)
    await database.execute(
        "CREATE TABLE items (id integer NOT NULL PRIMARY KEY, shelf integer, label varchar(80), big bigint)"
    )
    quoted = HOSTILE.replace("'", "''")
    for row in [
        "1, 20, 'a', 9007199254740993",
        f"2, 10, '{quoted}', -1",
        "3, 20, NULL, 0",
        "4, 10, 'd', NULL",
    ]:
        await database.execute(f"INSERT INTO items VALUES ({row})")
    async with closing(open_source(database.reader_url, tmp_path)) as source:
        yield Shop(database, source)


async def test_a_table_is_described_with_its_kinds_and_key(shop):
    schema = (await shop.relation()).schema

    assert [(column.name.lower(), column.kind) for column in schema.columns] == [
        ("id", Kind.INTEGER),
        ("shelf", Kind.INTEGER),
        ("label", Kind.TEXT),
        ("big", Kind.INTEGER),
    ]
    assert [name.lower() for name in schema.key] == ["id"]


async def test_a_composite_key_keeps_its_own_order_and_finds_its_rows(shop):
    await shop.database.execute(
        "CREATE TABLE pairs (a integer NOT NULL, b varchar(9) NOT NULL, PRIMARY KEY (b, a))"
    )
    for row in ["1, 'x'", "2, 'x'", "1, 'y'"]:
        await shop.database.execute(f"INSERT INTO pairs VALUES ({row})")
    select = await shop.select("b", "a", order=("b", "a"), table="pairs")
    wanted = In(select.columns, [("y", 1), ("x", 2), ("y", 2)])

    assert select.relation.schema.key == select.columns
    assert await shop.rows(replace(select, conditions=(wanted,))) == [("x", 2), ("y", 1)]


async def test_values_arrive_exactly(shop):
    assert await shop.rows(await shop.select("label", "big")) == [
        ("a", 9007199254740993),
        (HOSTILE, -1),
        (None, 0),
        ("d", None),
    ]


@pytest.mark.parametrize(
    ("bounds", "ids"),
    [
        ({}, [2, 4, 1, 3]),
        ({"after": Mark((10, 2))}, [4, 1, 3]),
        ({"after": Mark((10,))}, [1, 3]),
        ({"after": Mark((20,), before=True)}, [1, 3]),
        ({"until": Mark((20, 1))}, [2, 4, 1]),
        ({"until": Mark((20,), before=True)}, [2, 4]),
        ({"after": Mark((10, 2)), "until": Mark((10,))}, [4]),
        ({"after": Mark((20, 3))}, []),
        ({"limit": 3}, [2, 4, 1]),
        ({"limit": 0}, []),
        ({"after": Mark((10, 2)), "descending": True, "offset": 1, "limit": 5}, [1, 4]),
    ],
)
async def test_marks_bound_a_read(shop, bounds, ids):
    assert await shop.ids(order=("shelf", "id"), **bounds) == ids


async def test_conditions_take_values_as_values(shop):
    label, key = await shop.name("label"), await shop.name("id")

    assert await shop.ids(conditions=(Compare(label, "=", HOSTILE),)) == [2]
    assert await shop.ids(conditions=(AnyOf((IsNull(label), Compare(key, ">", 3))),)) == [3, 4]
    assert await shop.ids(conditions=(Not(IsNull(label)), In((key,), [(1,), (3,)]))) == [1]
    assert await shop.ids(
        conditions=(UserSql("shelf = 10 OR label LIKE 'a%' -- note"), Compare(key, "<", 4))
    ) == [1, 2]


async def test_a_query_gets_its_placeholder_as_a_value(shop):
    sql = "/* %%EIO_LAST_POLL%% */ SELECT id FROM items"
    sql += " WHERE id > '%%eio_last_poll%%' AND 9 > %%EIO_LAST_POLL%%;"
    relation = await shop.source.describe_query("q", sql)
    [column] = relation.schema.columns

    assert await shop.rows(Select(relation, (column.name,), order=(column.name,), last_poll=(column, 2))) == [
        (3,),
        (4,),
    ]


@pytest.mark.parametrize(
    "sql", ["SELEC id FROM items", "SELECT nope FROM items", "DELETE FROM items", "SELECT id, id FROM items"]
)
async def test_a_bad_query_is_a_config_error(shop, sql):
    with pytest.raises(ConfigError):
        await shop.source.describe_query("q", sql)
    assert await shop.ids() == [1, 2, 3, 4]


async def test_a_dropped_table_is_an_error_and_never_an_empty_read(shop):
    select = await shop.select("id")
    await shop.database.execute("DROP TABLE items")

    with pytest.raises(TableError):
        await shop.rows(select)


async def test_each_read_sees_what_has_been_committed_and_no_more(shop):
    before = await shop.source.probe(await shop.relation(), (), 0)
    writer = await shop.database.begin()
    await writer.execute("INSERT INTO items (id) VALUES (5)")
    assert await shop.ids() == [1, 2, 3, 4]

    await writer.commit()
    after = await shop.source.probe(await shop.relation(), (), 0)

    assert await shop.ids() == [1, 2, 3, 4, 5]
    assert after.commits is None or after.commits != before.commits


async def test_a_missing_index_is_named(shop):
    relation, shelf, key = await shop.relation(), await shop.name("shelf"), await shop.name("id")
    facts = await shop.source.cursor_facts(relation, (shelf, key))
    assert not facts.indexed

    await shop.database.execute(facts.create_index)

    assert (await shop.source.cursor_facts(relation, (shelf, key))).indexed
    assert (await shop.source.cursor_facts(relation, (key,))).indexed
