"""The plumbing does what the other tests trust it to do."""

import asyncio

import asyncpg
import pytest
from aiokafka import AIOKafkaProducer

from tests.support.proxy import Proxy
from tests.support.waiting import eventually


@pytest.mark.parametrize("engine", ["postgres", "sqlite", "mysql"])
async def test_an_open_transaction_is_unseen_until_it_commits(new_database, engine):
    database = await new_database(engine)
    await database.execute("CREATE TABLE t (id integer); INSERT INTO t VALUES (1)")
    writer = await database.begin()
    await writer.execute("INSERT INTO t VALUES (2)")
    assert await database.records("SELECT * FROM t") == [{"id": 1}]
    await writer.commit()
    assert await database.column("SELECT id FROM t ORDER BY id") == [1, 2]


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
async def test_the_reader_may_only_select(new_database, engine):
    database = await new_database(engine)
    await database.execute("CREATE TABLE t (id integer)")
    reader = type(database)(database.reader_url)
    assert await reader.value("SELECT count(*) FROM t") == 0
    with pytest.raises(Exception, match="denied"):
        await reader.execute("INSERT INTO t VALUES (1)")
    await reader.close()


async def test_the_broker_commits_a_transaction(kafka, name):
    async with (
        AIOKafkaProducer(bootstrap_servers=kafka, transactional_id=name) as producer,
        producer.transaction(),
    ):
        assert (await producer.send_and_wait(name, b"event")).offset == 0


async def test_a_request_takes_effect_though_its_reply_is_lost(postgres):
    async with Proxy(postgres.url) as proxy:
        connection = await asyncpg.connect(proxy.address)
        lost = proxy.lose_reply(b"CREATE")
        with pytest.raises((asyncpg.ConnectionDoesNotExistError, ConnectionError)):
            await connection.execute("CREATE TABLE t (id integer)")
    assert lost.is_set()
    assert await postgres.value("SELECT count(*) FROM t") == 0


async def test_a_silent_proxy_holds_a_request_until_restored(postgres):
    async with Proxy(postgres.url) as proxy:
        connection = await asyncpg.connect(proxy.address)
        proxy.go_silent()
        answer = asyncio.ensure_future(connection.fetchval("SELECT 1"))
        await asyncio.wait([answer], timeout=0.2)
        assert not answer.done()
        proxy.restore()
        assert await answer == 1
        await connection.close()


async def test_waiting_for_what_never_comes_fails():
    with pytest.raises(AssertionError):
        await eventually(lambda: 1, 2, timeout=0)
