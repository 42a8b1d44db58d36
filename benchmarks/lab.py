"""The servers of one benchmark run, and the inputs that its scenarios share."""

import csv
import os
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from benchmarks.checks import SAMPLE_SIZE, spread
from benchmarks.topics import PARTITIONS, Topic
from tests.servers import shared
from tests.servers.kafka import Kafka
from tests.servers.mariadb import MariaDB
from tests.servers.postgres import Postgres
from tests.support.database import MysqlDatabase, PostgresDatabase, SqliteDatabase, unique_name

# Unlike the tests' servers, these commit durably and have room to work.
_SERVERS = {
    "postgres": lambda: Postgres(fsync="on", shared_buffers="2GB", max_wal_size="8GB"),
    "mysql": lambda: MariaDB(innodb_flush_log_at_trx_commit=1, innodb_buffer_pool_size="2G"),
    "kafka": lambda: Kafka(jvm=("-Xmx1g", "-XX:+UseParallelGC")),
}


class Lab(AsyncExitStack):
    """Everything starts on first use and ends with the lab. A quick lab borrows the tests' servers."""

    def __init__(self, tools, rows, quick):
        super().__init__()
        self.tools = tools
        self.rows = rows
        self.quick = quick
        self._root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="streamer-bench-")))
        self._made = {}

    async def once(self, key, make):
        if key not in self._made:
            self._made[key] = await make()
        return self._made[key]

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self._root))

    def server(self, kind):
        if self.quick:
            return shared.address(f"STREAMER_TEST_{kind.upper()}", self)
        if kind not in self._made:
            self._made[kind] = self.enter_context(_SERVERS[kind]()).address
        return self._made[kind]

    def new_database(self, engine):
        if engine == "sqlite":
            return SqliteDatabase.fresh(self._root)
        return {"postgres": PostgresDatabase, "mysql": MysqlDatabase}[engine].fresh(self.server(engine))

    def new_topic(self, partitions=PARTITIONS):
        return Topic.fresh(self.server("kafka"), partitions)

    async def database(self, engine="postgres"):
        """Where the shared source tables are."""
        return await self.once(
            ("database", engine), lambda: self.enter_async_context(self.new_database(engine))
        )

    async def source(self, shape, rows, engine="postgres"):
        """The URL and name of a loaded table that no run changes."""

        async def load():
            if engine in _FILE_WRITERS:
                return await self._write_file(shape, rows, engine)
            database = await self.database(engine)
            return database.url, await self._load(database, shape, rows)

        return await self.once(("source", shape, rows, engine), load)

    @asynccontextmanager
    async def own_source(self, shape, rows):
        """The database and name of a loaded table that a run may change."""
        async with self.new_database("postgres") as database:
            yield database, await self._load(database, shape, rows)

    async def rows_numbered(self, shape, numbers):
        """The rows as they should be, by id."""
        made = await (await self.database()).records(shape.select("unnest($1::int[])"), numbers)
        return {row["id"]: row for row in made}

    async def sample(self, shape, rows):
        return await self.rows_numbered(shape, spread(rows, SAMPLE_SIZE))

    async def settle(self):
        """So that no run pays for the writes of the one before."""
        if not self.quick:
            await (await self.database()).execute("CHECKPOINT")
            os.sync()

    async def _load(self, database, shape, rows):
        table = f"{shape.name}_{unique_name()}"
        await database.execute(shape.create(table, database.engine))
        if database.engine == "postgres":
            await database.execute(f"INSERT INTO {table} {shape.first(rows)}")
        else:
            await self._copy_into(database, table, shape, rows)
        await database.execute(f"CREATE INDEX {table}_order ON {table} ({shape.index})")
        analyze = {"postgres": "VACUUM ANALYZE", "mysql": "ANALYZE TABLE", "sqlite": "ANALYZE"}
        await database.execute(f"{analyze[database.engine]} {table}")
        return table

    async def _copy_into(self, database, table, shape, rows):
        marks = ", ".join(["?" if database.engine == "sqlite" else "%s"] * len(shape.columns))
        await database.rows("BEGIN")
        async with (await database.connection()).cursor() as cursor:
            async for batch in self._plain_rows(shape, rows):
                await cursor.executemany(f"INSERT INTO {table} VALUES ({marks})", batch)
        await database.commit()

    async def _write_file(self, shape, rows, suffix):
        path = self.folder() / f"{shape.name}.{suffix}"
        lines = [row async for batch in self._plain_rows(shape, rows) for row in batch]
        _FILE_WRITERS[suffix](path, [shape.names, *lines])
        return path.as_uri(), shape.name

    async def _plain_rows(self, shape, rows):
        generator = await self.database()
        for start in range(1, rows + 1, 20_000):
            made = await generator.rows(
                shape.select(f"generate_series({start}, {min(start + 19_999, rows)})")
            )
            yield [[_plain(value) for value in row] for row in made]


def _plain(value):
    if isinstance(value, datetime):
        return value.replace(tzinfo=None).isoformat(" ", "microseconds")
    return str(value) if isinstance(value, Decimal) else value


def _write_csv(path, lines):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(lines)


def _write_workbook(path, lines):
    from openpyxl import Workbook

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet(path.stem)
    for line in lines:
        sheet.append(line)
    workbook.save(path)


_FILE_WRITERS = {"csv": _write_csv, "xlsx": _write_workbook}
