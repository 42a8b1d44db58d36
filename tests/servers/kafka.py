from tests.servers.base import HOST, Server, free_port, program
from tests.servers.java import SMALL_JVM, jars, write_properties

VERSION = "4.4.0"
MODULES = ("kafka_2.13", "kafka-tools", "connect-runtime", "connect-json", "connect-transforms")
CLUSTER_ID = "c3RyZWFtZXItdGVzdHMtMQ"
SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "INTERNAL",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 * 2**20,
    # After a crash, the controller lets the broker back in only once its old session has run out.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,
}


def kafka_jars():
    return jars(
        *(f"org.apache.kafka:{module}:{VERSION}" for module in MODULES), "org.slf4j:slf4j-simple:1.7.36"
    )


def kafka_command(main_class, *arguments, jvm=SMALL_JVM):
    return [program("java"), *jvm, "-cp", kafka_jars() / "*", main_class, *arguments]


class Kafka(Server):
    """One KRaft node.

    `listeners` adds listeners by name and protocol, as in `{"SECURE": "SASL_SSL"}`; `addresses` has their
    addresses. Clients are sent to `advertised_port` where it is given, so that a proxy can stand in between.
    """

    def __init__(self, settings=(), listeners=(), advertised_port=None, format_options=(), jvm=SMALL_JVM):
        super().__init__()
        self.jvm = jvm
        self.format_options = format_options
        self.address = f"{HOST}:{self.port}"
        protocols = {
            "PLAINTEXT": "PLAINTEXT",
            "INTERNAL": "PLAINTEXT",
            "CONTROLLER": "PLAINTEXT",
            **dict(listeners),
        }
        self.addresses = {name: f"{HOST}:{free_port()}" for name in protocols} | {"PLAINTEXT": self.address}
        advertised = self.addresses | {"PLAINTEXT": f"{HOST}:{advertised_port or self.port}"}
        self.settings = {
            **SETTINGS,
            "listeners": _joined(self.addresses, "://"),
            "advertised.listeners": _joined(advertised, "://"),
            "listener.security.protocol.map": _joined(protocols, ":"),
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            **dict(settings),
        }

    def create(self):
        write_properties(
            self.folder / "server.properties", self.settings | {"log.dirs": self.folder / "data"}
        )
        options = ["-t", CLUSTER_ID, "-c", "server.properties", *self.format_options]
        self.run(*kafka_command("kafka.tools.StorageTool", "format", *options))

    def command(self):
        return kafka_command("kafka.Kafka", "server.properties", jvm=self.jvm)

    def start(self):
        (self.folder / "server.log").write_text("")
        super().start()

    def is_ready(self):
        return "Kafka Server started" in self.log


def _joined(by_listener, separator):
    return ",".join(f"{name}{separator}{value}" for name, value in by_listener.items())
