"""Events that Debezium wrote for other projects' tests, through the real applier."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from streamer.core.records import Records
from streamer.logs.embedded import EmbeddedLog

PRODUCTS = "CREATE TABLE products (id int PRIMARY KEY, name text, description text, weight double precision)"
WEIGHTS = [3.14, 8.1, 0.8, 0.75, 0.875, 1, 5.1, 0.1, 22.2, 0.5]


@pytest.fixture
def apply_sample(project, shared):
    async def apply(name, target, status=0, **settings):
        lines = (shared / "samples" / "debezium" / name).read_bytes().splitlines()
        events = [line.partition(b"{") for line in lines if line.endswith(b"}")]
        keys = [key.removesuffix(b"^") or None for key, _, _ in events]
        log = EmbeddedLog(project.folder / ".streamer", 3600, project.name)
        await log.ensure_topic("sample")
        lease = await log.claim("test")
        await lease.append(Records("sample", keys, [brace + rest for _, brace, rest in events]))
        await lease.commit({})
        await lease.close()
        await log.close()
        project.configure(
            connections={"copy": target.url},
            appliers={"copy": {"connection": "copy", "topics": ["sample"], **settings}},
        )
        await project.run("apply", "--once", status=status)

    return apply


async def weights(database):
    return {key: round(weight, 3) for key, weight in await database.rows("SELECT id, weight FROM products")}


async def test_mysql_events_with_no_key_use_the_primary_key(apply_sample, database):
    await database.execute(PRODUCTS)
    await apply_sample("flink-products-mysql.jsonl", database)
    assert await weights(database) == dict(enumerate(WEIGHTS, 101))


async def test_a_delete_that_names_no_row_is_an_exception(apply_sample, database):
    await database.execute(PRODUCTS)
    await apply_sample("flink-products-postgres-no-before.jsonl", database, status=1)
    assert await weights(database) == dict(enumerate([*WEIGHTS, 5.17], 101))
    assert await database.value("SELECT count(*) FROM streamer_exceptions") == 1


async def test_a_schema_creates_the_table(apply_sample, database):
    await apply_sample(
        "risingwave-customers-with-schema.jsonl", database, tables={"customers": {"key": ["id"]}}
    )
    names = await database.rows("SELECT id, first_name FROM customers ORDER BY id")
    assert names == list(enumerate(["Sally", "George", "Edward", "Anne1", "add"], 1001))


async def test_a_key_that_is_not_json_gives_way_to_the_primary_key(apply_sample, postgres):
    await postgres.execute(
        "CREATE TABLE orders (order_id int PRIMARY KEY, order_date timestamp, customer_name text,"
        " price numeric, product_id int, order_status smallint)"
    )
    await apply_sample("risingwave-orders-non-json-key.txt", postgres, decode={"timestamps": "ms"})
    assert await postgres.value("SELECT count(*) FROM orders") == 3
    first = await postgres.rows("SELECT order_date, product_id FROM orders WHERE order_id = 1")
    assert first == [(datetime(2019, 5, 21, 9, 27, 20), 3)]


async def test_mysql_types_arrive_exactly(apply_sample, postgres):
    tables = {"all_types_table": {"name": "every", "key": ["_id"]}}
    await apply_sample("paimon-alltypes-with-schema.txt", postgres, tables=tables)
    [row] = await postgres.records("SELECT * FROM every")
    expected = {
        "_big_decimal": Decimal("2222222222222222300000001111.1234567890"),
        "_datetime3": datetime(2023, 3, 23, 14, 30, 5, 123000),
        "_datetime6": datetime(2023, 3, 23, 14, 30, 5, 123456),
        "_timestamp": datetime(2023, 3, 23, 22, 0, 10, 123456, UTC),
        "_varbin": b"more bytes",
        "_enum": "value1",
    }
    assert {name: row[name] for name in expected} == expected
