"""One soak: its servers, its replicas and its verdict."""

import asyncio
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from random import Random

from tests.servers.base import free_port
from tests.servers.kafka import Kafka
from tests.servers.postgres import Postgres
from tests.soak.checker import Verdict
from tests.soak.faults import Faults
from tests.soak.writers import LOST_CONNECTION, POLLERS, TABLES, write_until
from tests.support.database import PostgresDatabase
from tests.support.project import Project
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

WRITERS = 8
# An upsert that is applied twice leaves no trace, so the target notes each write to that table.
AUDIT = """
CREATE TABLE updated (id int PRIMARY KEY, at timestamptz, version bigint, note text);
CREATE TABLE applied (id int, version bigint);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN INSERT INTO applied VALUES (NEW.id, NEW.version); RETURN NULL; END';
CREATE TRIGGER audit AFTER INSERT OR UPDATE ON updated FOR EACH ROW EXECUTE FUNCTION audit()
"""


@dataclass
class Outcome:
    faults: Counter
    events: int
    verdict: Verdict


class Soak(AsyncExitStack):
    def __init__(self, seed, on_kafka):
        super().__init__()
        self._random = Random(seed)
        self._on_kafka = on_kafka

    async def run(self, most_faults, seconds, tell=lambda fault: None):
        faults = await self._set_up()
        stopping, caused, deadline = asyncio.Event(), Counter(), time.monotonic() + seconds
        async with asyncio.TaskGroup() as writers:
            for _ in range(WRITERS):
                writers.create_task(write_until(stopping, self._source.url, Random(self._random.random())))
            await self._rows_flow()
            while caused.total() < most_faults and time.monotonic() < deadline:
                tell(fault := await faults.cause_one())
                caused[fault] += 1
                # Some faults overlap. The rest must meet a running stream, which also shows that it recovers.
                await (self._rows_flow() if self._random.random() < 0.7 else asyncio.sleep(0.2))
            await self._rows_flow()
            stopping.set()
        for replica in faults.replicas.values():
            assert replica.status is None, replica
            replica.kill()
        await self._project.start("run", "--once").finished(timeout=300)
        return await self._judge(caused)

    async def _set_up(self):
        servers = [self.enter_context(Postgres())]
        self._source, self._target = [
            await self.enter_async_context(PostgresDatabase.fresh(servers[0].address)) for _ in range(2)
        ]
        await self._source.execute(TABLES)
        await self._target.execute(AUDIT)
        networks = {"source": Proxy(self._source.reader_url), "target": Proxy(self._target.url)}
        if self._on_kafka:
            port = free_port()
            servers.append(self.enter_context(Kafka(advertised_port=port)))
            networks["kafka"] = Proxy(servers[1].address, port)
        for network in networks.values():
            await self.enter_async_context(network)
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="streamer-soak-")))
        self._project = self.enter_context(Project(folder))
        self._project.configure(
            **(
                {"kafka": {"bootstrap": networks["kafka"].address, "partitions": 3}} if self._on_kafka else {}
            ),
            connections={name: networks[name].address for name in ("source", "target")},
            pollers={name: {"connection": "source", "table": name, **how} for name, how in POLLERS.items()},
            appliers={"copy": {"connection": "target", "topics": list(POLLERS)}},
            retry={"interval": "200ms", "max_interval": "1s"},
            timeout="5s",
        )
        return Faults(self._project, self._random, servers, networks)

    async def _rows_flow(self):
        """Wait until each table's copy has a row that was written after this call."""

        async def newest(database):
            await database.close()  # the server may have restarted
            return [await database.value(f"SELECT coalesce(max(id), 0) FROM {table}") for table in POLLERS]

        async def has_passed():
            return all(map(int.__gt__, await newest(self._target), before))

        before = await newest(self._source)
        try:
            await eventually(has_passed, ignoring=LOST_CONNECTION, timeout=90)
        except (AssertionError, *LOST_CONNECTION):
            running = [command for command in self._project.commands if command.status is None]
            raise AssertionError(f"The stream did not recover: {running}") from None

    async def _judge(self, faults):
        outcome = Outcome(faults, 0, Verdict())
        for table in POLLERS:
            events = list(filter(None, await self._project.tail(table)))
            source, target = [await side.records(f"TABLE {table}") for side in (self._source, self._target)]
            applied = await self._target.rows("TABLE applied") if table == "updated" else ()
            outcome.verdict.check(table, source, events, target, applied)
            outcome.events += len(events)
        # An insert that is applied twice is a conflict.
        conflicts = await self._target.column("SELECT id FROM streamer_exceptions")
        outcome.verdict.repeated += [("streamer_exceptions", number) for number in conflicts]
        return outcome
