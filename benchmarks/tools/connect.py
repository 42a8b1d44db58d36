"""The peers that run in Kafka Connect, with the settings that make them fast."""

from abc import abstractmethod
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from benchmarks.measuring import Running
from benchmarks.tools.job import Tool
from tests.servers import connect
from tests.servers.base import NotInstalledError
from tests.support.database import PostgresDatabase, unique_name
from tests.support.waiting import eventually

JVM = ("-Xmx2g", "-XX:+UseParallelGC", "-Duser.timezone=UTC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
WORKER = {
    "producer.batch.size": 524288,
    "producer.compression.type": "lz4",
    "consumer.max.poll.records": 10000,
    "consumer.max.partition.fetch.bytes": 8 * 2**20,
}
SINK = {"batch.size": 10000, "tasks.max": 2}
TRANSFORMS = "org.apache.kafka.connect.transforms"


class _Worker(connect.Connect):
    def is_ready(self):
        """At once: the run is watched from the start of the process."""
        return True

    def failure(self):
        """From the log, since asking the worker would cost it time."""
        _, failed, trace = self.log.partition("uncaught and unrecoverable exception")
        if failed or self.process.poll() is not None:
            return trace[:1500] or self.log[-1500:]
        return None


class _ConnectTool(Tool):
    @asynccontextmanager
    async def start(self, job):
        connectors = {}
        if job.reading:
            # The sinks accept JSON only with a schema in every event.
            connectors[unique_name()] = self.source(job) | connect.converters(schemas=job.reading.for_sink)
        if job.writing:
            connectors[unique_name()] = self.sink(job) | SINK
        settings = WORKER | {"producer.linger.ms": 0 if job.reading and job.reading.for_latency else 20}
        with _Worker(job.topic.kafka, self.plugins(job), connectors, settings, JVM) as worker:
            yield Running([worker.process], worker.failure)

    @abstractmethod
    def plugins(self, job): ...

    @abstractmethod
    def source(self, job): ...

    @abstractmethod
    def sink(self, job): ...


class Confluent(_ConnectTool):
    """`folder` holds the JDBC connector's jars and the drivers. `delay_ms` makes it wait for late commits."""

    coarse_times = True

    def __init__(self, folder, delay_ms=0):
        self.folder = folder
        self.delay_ms = delay_ms

    def install(self):
        if self.folder is None:
            raise NotInstalledError("name the folder of its jars with --confluent")

    def plugins(self, job):
        return [self.folder]

    def source(self, job):
        reading = job.reading
        by_time = {"mode": "timestamp+incrementing", "timestamp.column.name": reading.cursor}
        what = (
            {"query": f"SELECT * FROM {reading.table}"}
            if reading.as_query
            else {"table.whitelist": reading.table}
        )
        return {
            "connector.class": "io.confluent.connect.jdbc.JdbcSourceConnector",
            **_jdbc(reading.url),
            **what,
            **({"mode": "incrementing"} if reading.cursor == "id" else by_time),
            "incrementing.column.name": "id",
            "validate.non.null": False,
            "timestamp.delay.interval.ms": self.delay_ms,
            "batch.max.rows": 10000,
            "max.buffer.size": 40000,
            "poll.interval.ms": 10,
            "poll.linger.ms": 1 if reading.for_latency else 10,
            "topic.prefix": "table",
            **_routing(job, key={"type": f"{TRANSFORMS}.ValueToKey", "fields": ",".join(reading.key)}),
        }

    def sink(self, job):
        writing = job.writing
        # A rewritten batch is one statement, and PostgreSQL refuses one that upserts a key twice.
        rewrite = str(not writing.repeats_keys).lower()
        return {
            "connector.class": "io.confluent.connect.jdbc.JdbcSinkConnector",
            **_jdbc(writing.url, postgresql=f"?reWriteBatchedInserts={rewrite}&stringtype=unspecified"),
            "topics": job.topic.name,
            "table.name.format": writing.table,
            "insert.mode": "upsert",
            "pk.mode": "record_key",
            "delete.enabled": writing.deletes,
        }


class Debezium(_ConnectTool):
    def install(self):
        connect.debezium_source_plugin()
        connect.debezium_sink_plugin()

    @asynccontextmanager
    async def start(self, job):
        try:
            async with super().start(job) as running:
                yield running
        finally:
            if job.reading:
                await _drop_slot(job)

    def plugins(self, job):
        wanted = ((job.reading, connect.debezium_source_plugin), (job.writing, connect.debezium_sink_plugin))
        return [plugin() for side, plugin in wanted if side]

    def source(self, job):
        # Without the envelope, the schema that its sink must read with each row is a fraction of the size.
        unwrap = {"unwrap": {"type": "io.debezium.transforms.ExtractNewRecordState"}}
        return {
            **connect.debezium_source(job.reading.url, job.topic.name),
            "table.include.list": f"public.{job.reading.table}",
            "publication.autocreate.mode": "filtered",
            "max.batch.size": 10000,
            "max.queue.size": 40000,
            "poll.interval.ms": 5,
            **_routing(job, **(unwrap if job.reading.for_sink else {})),
        }

    def sink(self, job):
        settings = connect.debezium_sink(job.writing.url, job.topic.name, job.writing.table)
        return settings | {"use.reduction.buffer": True, "schema.evolution": "none"}


async def _drop_slot(job):
    """A slot that is left behind keeps every later run's write-ahead log."""
    database = PostgresDatabase(job.reading.url)
    slot = f"FROM pg_replication_slots WHERE slot_name = '{job.topic.name}'"
    await eventually(lambda: database.rows(f"SELECT 1 {slot} AND active"), [])
    await database.execute(f"SELECT pg_drop_replication_slot(slot_name) {slot}")
    await database.close()


def _routing(job, **before):
    """These transforms, then one that sends every event to the job's topic."""
    route = {"type": f"{TRANSFORMS}.RegexRouter", "regex": ".+", "replacement": job.topic.name}
    transforms = before | {"route": route}
    settings = {
        f"transforms.{name}.{key}": value for name, each in transforms.items() for key, value in each.items()
    }
    return {"transforms": ",".join(transforms), **settings}


def _jdbc(url, postgresql=""):
    parts = urlsplit(url)
    if parts.scheme == "sqlite":
        return {"connection.url": f"jdbc:sqlite:{parts.path[1:]}"}
    driver, options = ("mariadb", "") if parts.scheme == "mysql" else ("postgresql", postgresql)
    return {
        "connection.url": f"jdbc:{driver}://{parts.hostname}:{parts.port}{parts.path}{options}",
        "connection.user": parts.username,
        "connection.password": parts.password,
    }
