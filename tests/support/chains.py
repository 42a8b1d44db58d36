"""A remote system on PostgreSQL that delivers DS1 to DS3 on request, and a chain that loads them."""

import asyncio
from contextlib import asynccontextmanager

from streamer import api
from streamer.runtime.task import Run
from streamer.wiring import Deployment
from tests.support.waiting import eventually

SOURCES = ("DS1", "DS2", "DS3")
ROWS = 6
# Every call is noted, repeats too. `process` notes how many rows the copy held.
_TABLES = """
CREATE TABLE requests (id uuid PRIMARY KEY, source text, done bool DEFAULT false, row_count int, error text);
CREATE TABLE calls (n serial, phase text, source text, request text, rows_seen int);
"""
_REQUEST = """
INSERT INTO calls (phase, source, request) VALUES ('request', :source, :request);
INSERT INTO requests (id, source) VALUES (:request, :source) ON CONFLICT DO NOTHING
"""
_PROCESS = (
    "INSERT INTO calls SELECT nextval('calls_n_seq'), 'process', :source, :request, count(*) FROM {}_copy"
)


class Chained:
    def __init__(self, project, database):
        self.project = project
        self.database = database
        self.path = project.folder / "streamer.yaml"

    async def create(self):
        tables = [f"{source}{end}" for source in SOURCES for end in ("", "_copy")]
        await self.database.execute(
            _TABLES + "".join(f"CREATE TABLE {table} (id serial PRIMARY KEY, v int);" for table in tables)
        )
        self.configure()
        return self

    def configure(self, sources=SOURCES, poller=None, applier=None, step=None, http=None, **chain):
        tables, name = [source.lower() for source in sources], self.project.name
        poller = {"connection": "remote", "detect": "increasing", "column": "id"} | (poller or {})
        copies = {table: {"name": f"{table}_copy"} for table in tables}
        steps = [
            {"source": source, "poller": table, "process": _PROCESS.format(table)} | (step or {})
            for source, table in zip(sources, tables, strict=True)
        ]
        chain = {
            "connection": "remote",
            "request": _REQUEST,
            "ready": "SELECT row_count, error FROM requests WHERE id = :request AND done",
            "applier": "warehouse",
            "retry": {"max": 2, "interval": 0},
            "steps": steps,
        } | chain
        warehouse = {
            "connection": "remote",
            "topics": [f"{name}.{table}" for table in tables],
            "tables": copies,
        }
        self.project.configure(
            http=http,
            connections={"remote": self.database.url},
            pollers={table: poller | {"table": table, "topic": f"{name}.{table}"} for table in tables},
            appliers={"warehouse": warehouse | (applier or {})},
            chains={"nightly": chain},
        )

    async def requested(self, source):
        await eventually(
            lambda: self.database.value(
                "SELECT count(*) FROM requests WHERE source = $1 AND NOT done", source
            )
        )

    async def fill(self, source, rows):
        await self.database.execute(f"INSERT INTO {source} (v) SELECT generate_series(1, {rows})")

    async def mark_done(self, source, row_count=ROWS, error=None):
        sql = "UPDATE requests SET done = true, row_count = $2, error = $3 WHERE source = $1"
        await self.database.execute(sql, source, row_count, error)

    async def deliver(self, source, **marks):
        await self.requested(source)
        await self.fill(source, ROWS)
        await self.mark_done(source, **marks)

    async def deliver_all(self):
        for source in SOURCES:
            await self.deliver(source)

    async def calls(self):
        return await self.database.rows("SELECT phase, source, rows_seen FROM calls ORDER BY n")

    async def ids(self):
        return await self.database.rows("SELECT DISTINCT source, request FROM calls ORDER BY 1")

    @asynccontextmanager
    async def chain(self):
        """A new one each time, as in another process."""
        async with Deployment.load(self.path) as deployment:
            yield deployment.chain("nightly")

    async def do(self, command, wait=False, **options):
        async with self.chain() as chain:
            result = await getattr(chain, command)(**options)
            if wait:
                await chain.run(Run(once=True))
            return result

    async def place(self):
        facts = await self.do("show")
        return facts["state"], facts["source"], facts["phase"]

    @asynccontextmanager
    async def service(self):
        stop = asyncio.Event()
        task = asyncio.create_task(api.run(self.path, stop=stop))
        try:
            yield task
        finally:
            stop.set()
            await task


def in_order(sources=SOURCES, rows=ROWS):
    return [call for source in sources for call in (("request", source, None), ("process", source, rows))]
