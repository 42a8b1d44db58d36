"""How to reach a Kafka cluster, and how to create topics on it."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Tls:
    ca_file: Path | None = None  # None: the system's authorities
    cert_file: Path | None = None
    key_file: Path | None = None
    key_password: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Sasl:
    mechanism: str  # PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512
    username: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class KafkaOptions:
    bootstrap: str  # host:port, or several with commas between
    partitions: int | None = None  # None: the broker's default
    replication: int | None = None
    create_topics: bool = True
    tls: Tls | None = None
    sasl: Sasl | None = None
