"""Health, metrics and the status page, served by a real run and read by a real browser."""

import asyncio
import os
from contextlib import asynccontextmanager
from html import escape

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

import streamer
from streamer.runtime.waiting import background
from tests.servers.base import HOST, free_port, program
from tests.support.database import READER_PASSWORD
from tests.support.waiting import eventually

HOSTILE = "<img src=x onerror=document.body.remove()>"


@asynccontextmanager
async def serving(project, **config):
    port, stop = free_port(), asyncio.Event()
    project.configure(http=port, **config)
    async with (
        background(streamer.run(project.folder / "streamer.yaml", stop=stop)),
        aiohttp.ClientSession(f"http://{HOST}:{port}") as session,
    ):
        await eventually(lambda: get(session, "/healthz"), (200, "ok\n"), ignoring=(aiohttp.ClientError,))
        yield session, f"http://{HOST}:{port}/"


async def get(session, path, **options):
    async with session.get(path, **options) as response:
        return response.status, await response.text()


async def metrics(session):
    families = text_string_to_metric_families((await get(session, "/metrics"))[1])
    samples = (sample for family in families for sample in family.samples)
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


async def rendered(project, url):
    options = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
        f"--user-data-dir={project.folder / 'browser'}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),  # it refuses to start as root otherwise
    ]
    browser = project.start_program(
        program("chromium"), *options, "--virtual-time-budget=2500", "--dump-dom", url
    )
    return (await browser.finished()).stdout


async def test_an_outage_makes_a_process_unready_but_not_unhealthy(project, postgres):
    await postgres.execute("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1)")
    role = postgres.url.rpartition("/")[2]
    config = {
        "connections": {"shop": postgres.reader_url},
        "pollers": {"orders": {"connection": "shop", "table": "orders", "every": "20ms"}},
        "retry": {"interval": "50ms", "double": False},
    }
    async with serving(project, **config) as (session, _):
        await eventually(lambda: get(session, "/readyz"), (200, "ok\n"))

        await postgres.execute(f"ALTER ROLE {role} CONNECTION LIMIT 0")
        await postgres.execute(
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{role}'"
        )
        await eventually(lambda: get(session, "/readyz"), (503, "poller orders is retrying\n"))
        assert await get(session, "/healthz") == (200, "ok\n")
        figures = await metrics(session)
        assert figures["streamer_state", "poller", "orders", "retrying"] == 1
        assert ("streamer_lag_seconds", "poller", "orders") not in figures

        await postgres.execute(f"ALTER ROLE {role} CONNECTION LIMIT -1")
        await eventually(lambda: get(session, "/readyz"), (200, "ok\n"))
        assert (await get(session, "/status.json", headers={"Host": "example.invalid"}))[0] == 403

        with pytest.raises(streamer.StreamerError, match=r"Port \d+ on 127.0.0.1 is already in use"):
            await streamer.run(project.folder / "streamer.yaml")


async def test_the_page_and_the_metrics_show_trouble_as_text_without_values(project, postgres, new_database):
    copy = await new_database("postgres")
    await postgres.execute(
        f'CREATE TABLE "{HOSTILE}" (id int PRIMARY KEY); INSERT INTO "{HOSTILE}" VALUES (1);'
        "CREATE TABLE cards (id int PRIMARY KEY, pin text); INSERT INTO cards VALUES (1, '1'), (2, 'private')"
    )
    await copy.execute(
        f'CREATE TABLE cards (id int PRIMARY KEY, pin int); CREATE VIEW "{HOSTILE}" AS SELECT 1 id'
    )
    config = {
        "connections": {"shop": postgres.reader_url, "copy": copy.url},
        "pollers": {
            "cards": {"connection": "shop", "table": "cards"},
            "odd": {"connection": "shop", "table": HOSTILE},
            "cast": {"connection": "shop", "query": "SELECT id, pin::int FROM cards", "key": "id"},
        },
        "appliers": {
            "copy": {"connection": "copy", "topics": ["cards", "odd"], "table_errors": {"retries": 0}}
        },
    }
    expected = {
        ("streamer_events_total", "poller", "cards"): 2,
        ("streamer_exceptions_total", "applier", "copy"): 1,
        ("streamer_suspended_tables", "applier", "copy"): 1,
        ("streamer_state", "poller", "cast", "stopped"): 1,
    }
    async with serving(project, **config) as (session, url):

        async def figures():
            found = await metrics(session)
            return {key: found[key] for key in expected}

        await eventually(figures, expected)
        page = await rendered(project, url)
        served = page + (await get(session, "/status.json"))[1] + (await get(session, "/metrics"))[1]

    for words in (
        "2 of 4 need a look",
        f"shop · {escape(HOSTILE)} → odd",
        "is suspended",
        "invalid input syntax",
    ):
        assert words in page
    assert "<img" not in page
    assert "private" not in served and READER_PASSWORD not in served
