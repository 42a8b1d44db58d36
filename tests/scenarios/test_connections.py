"""PostgreSQL as production has it: over TLS, behind PgBouncer, and with its password in a mounted file."""

import asyncio
import shutil

import asyncpg
import pytest

import streamer
from streamer.runtime.waiting import background
from tests.servers.pgbouncer import PgBouncer
from tests.servers.postgres import PASSWORD, TlsPostgres
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def tls_server():
    with TlsPostgres() as server:
        yield server


def copying(project, source, target, **poller):
    project.configure(
        connections={"shop": source, "copy": target},
        pollers={"shop": {"connection": "shop", "tables": ["public.*"], **poller}},
        appliers={"copy": {"connection": "copy", "topics": ["shop.*"]}},
    )
    return project.folder / "streamer.yaml"


async def test_a_table_is_copied_over_tls_with_a_mounted_password(project, tls_server, new_database):
    shop, copy = [await new_database("postgres", tls_server.address) for _ in range(2)]
    await shop.execute("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (7)")
    shutil.copy(tls_server.folder / "server.crt", project.folder / "ca.pem")
    (project.folder / "secret").write_text(f"{PASSWORD}\n")
    urls = (each.url.replace(PASSWORD, "${file:secret}") for each in (shop, copy))

    # The working folder is another, so both paths must be found beside the config.
    await streamer.run(
        copying(project, *(f"{url}?sslmode=verify-full&sslrootcert=ca.pem" for url in urls)), once=True
    )

    assert await copy.rows("SELECT * FROM items") == [(7,)]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("sslmode=verify-full&sslrootcert={}/stranger.crt", "certificate of PostgreSQL .* not accepted"),
        ("sslmode=verify-full&sslrootcert={}/absent.crt", "absent.crt, which cannot be read"),
        ("sslmode=verify-full&sslrootcert={}/password", "TLS with PostgreSQL .* failed"),
        ("sslmode=verify-full", "root certificate file"),
        ("sslmode=verify", "must be one of"),
        ("sslmode=disable", "no encryption"),
    ],
)
async def test_a_wrong_tls_setting_is_named(project, tls_server, options, words):
    project.configure(
        connections={"shop": f"{tls_server.address}?{options.format(tls_server.folder)}"},
        pollers={"items": {"connection": "shop", "table": "items"}},
    )
    with pytest.raises(streamer.StreamerError, match=words) as refusal:
        await streamer.run(project.folder / "streamer.yaml")  # it would retry a network fault for ever
    assert PASSWORD not in str(refusal.value)


async def test_a_server_without_tls_is_named(project, postgres):
    config = copying(project, f"{postgres.url}?sslmode=require", "sqlite:///copy.db")
    with pytest.raises(streamer.StreamerError, match="does not offer TLS"):
        await streamer.run(config, once=True)


async def test_late_rows_and_deletes_are_copied_through_pgbouncer(project, postgres, new_database):
    copy, stop = await new_database("postgres"), asyncio.Event()
    tables = ["one", "two", "three"]
    await postgres.execute("CREATE TYPE mood AS ENUM ('calm')")
    for table in tables:
        await postgres.execute(
            f"CREATE TABLE {table} (id serial PRIMARY KEY, price numeric, moods mood[],"
            f" updated_at timestamptz DEFAULT now());"
            f"INSERT INTO {table} (price, moods) SELECT n / 7.0, '{{calm}}' FROM generate_series(1, 500) n"
        )

    async def is_copied():
        for table in tables:
            query = f"SELECT id, price, moods::text[], updated_at FROM {table} ORDER BY id"
            assert await copy.rows(query) == await postgres.rows(query)
        return True

    with PgBouncer(postgres.url) as bouncer:
        urls = map(bouncer.url_for, (postgres.url, copy.url))
        config = copying(project, *urls, every="20ms", sweep="200ms")
        async with background(streamer.run(config, stop=stop)) as running:
            await eventually(is_copied, ignoring=(asyncpg.UndefinedTableError,))
            late = await postgres.begin()
            await late.execute("INSERT INTO one (price) VALUES (1)")
            await postgres.execute("INSERT INTO one (price) VALUES (2); DELETE FROM two WHERE id < 9")
            await eventually(is_copied)
            await late.commit()
            await eventually(is_copied)
            stop.set()
            reports = await running

    assert [(report.last_error, report.counts["exceptions"]) for report in reports] == [(None, 0)] * 2
