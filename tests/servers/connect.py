"""A standalone Kafka Connect worker, and Debezium's connectors for it."""

import json
from urllib.parse import unquote, urlsplit
from urllib.request import urlopen

from tests.servers.base import HOST, Server
from tests.servers.java import SMALL_JVM, jars, write_properties
from tests.servers.kafka import kafka_command

JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"


def debezium_source_plugin():
    return jars("io.debezium:debezium-connector-postgres:3.7.1.Final")


def debezium_sink_plugin():
    """Its own Jackson and Kafka jars clash with the worker's."""
    return jars(
        "io.debezium:debezium-connector-jdbc:3.5.0.Final",
        without_groups=("org.apache.kafka", "com.fasterxml.jackson"),
    )


def debezium_source(url, prefix):
    """Captures the PostgreSQL database at `url` into topics named PREFIX.SCHEMA.TABLE."""
    parts = urlsplit(url)
    return {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": parts.hostname,
        "database.port": parts.port,
        "database.user": unquote(parts.username),
        "database.password": unquote(parts.password),
        "database.dbname": parts.path.lstrip("/"),
        "plugin.name": "pgoutput",
        "topic.prefix": prefix,
        "slot.name": prefix,
        "publication.name": prefix,
    }


def debezium_sink(url, topic, table):
    """Upserts a topic's events, which need schemas, into a table of the PostgreSQL database at `url`."""
    parts = urlsplit(url)
    return {
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "connection.url": f"jdbc:postgresql://{parts.hostname}:{parts.port}{parts.path}",
        "connection.username": unquote(parts.username),
        "connection.password": unquote(parts.password),
        "topics": topic,
        "collection.name.format": table,
        "insert.mode": "upsert",
        "primary.key.mode": "record_key",
        "delete.enabled": True,
        "schema.evolution": "basic",
    }


def converters(schemas):
    """JSON keys and values, with or without a schema in each. Valid for a worker and for one connector."""
    return {
        "key.converter": JSON_CONVERTER,
        "value.converter": JSON_CONVERTER,
        "key.converter.schemas.enable": schemas,
        "value.converter.schemas.enable": schemas,
    }


class Connect(Server):
    """Runs `connectors`, settings by name, from the folders of jars in `plugins`.

    A sink's consumer group is `connect-NAME`. `settings` are the worker's. By default events have schemas.
    """

    def __init__(self, kafka, plugins, connectors, settings=(), jvm=SMALL_JVM):
        super().__init__()
        self.plugins = plugins
        self.connectors = connectors
        self.jvm = jvm
        self.settings = {
            "bootstrap.servers": kafka,
            "listeners": f"http://{HOST}:{self.port}",
            "plugin.path": "plugins",
            "plugin.discovery": "service_load",  # scanning every class takes many seconds
            "offset.storage.file.filename": "offsets",
            "consumer.isolation.level": "read_committed",
            **converters(schemas=True),
            **dict(settings),
        }

    def create(self):
        (self.folder / "plugins").mkdir()
        for number, plugin in enumerate(self.plugins):
            (self.folder / "plugins" / str(number)).symlink_to(plugin)
        write_properties(self.folder / "worker.properties", self.settings)
        for name, settings in self.connectors.items():
            write_properties(self.folder / f"connector-{name}.properties", {"name": name, **settings})

    def command(self):
        files = ["worker.properties", *(f"connector-{name}.properties" for name in self.connectors)]
        return kafka_command("org.apache.kafka.connect.cli.ConnectStandalone", *files, jvm=self.jvm)

    def is_ready(self):
        return "Kafka Connect started" in self.log and "REST resources initialized" in self.log

    def check(self):
        """Raise the worker's own account of a connector or task that has failed."""
        if self.process.poll() is not None:
            raise RuntimeError(f"Kafka Connect has ended:\n{self.log[-4000:]}")
        with urlopen(f"http://{HOST}:{self.port}/connectors?expand=status", timeout=60) as reply:
            statuses = [connector["status"] for connector in json.load(reply).values()]
        for part in (part for status in statuses for part in (status["connector"], *status["tasks"])):
            if part["state"] == "FAILED":
                raise RuntimeError(part["trace"])
