"""Two request versions that aiokafka lacks, and the protocol's nesting of partitions under topics."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from aiokafka.protocol import admin, metadata
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Schema, String

from streamer.core.records import Partition

_TEXT = String("utf-8")


def nest(fields: Mapping[Partition, Any]) -> list[tuple[str, list[Any]]]:
    topics: dict[str, list[Any]] = {}
    for partition, value in fields.items():
        topics.setdefault(partition.topic, []).append(value)
    return list(topics.items())


def unnest(topics: Iterable[tuple[str, list[Any]]]) -> Iterator[tuple[Partition, list[Any]]]:
    for topic, partitions in topics:
        for number, *fields in partitions:
            yield Partition(topic, number), fields


class _CreateTopicsV4(admin.CreateTopicsRequest_v3):  # type: ignore[misc]
    API_VERSION = 4  # the first in which -1 means the broker's default


class CreateTopics(Request[_CreateTopicsV4]):  # type: ignore[misc]
    API_KEY = _CreateTopicsV4.API_KEY

    def __init__(self, *fields: object) -> None:
        self._fields = fields

    def build(self, version: Any) -> Any:
        return version(*self._fields)


class _MetadataReplyV8(Response):  # type: ignore[misc]
    API_KEY = metadata.MetadataRequest.API_KEY
    API_VERSION = 8
    _PARTITION = Schema(
        ("error_code", Int16),
        ("partition", Int32),
        ("leader", Int32),
        ("leader_epoch", Int32),
        ("replicas", Array(Int32)),
        ("isr", Array(Int32)),
        ("offline_replicas", Array(Int32)),
    )
    _TOPIC = Schema(
        ("error_code", Int16),
        ("topic", _TEXT),
        ("is_internal", Boolean),
        ("partitions", Array(_PARTITION)),
        ("authorized_operations", Int32),
    )
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", Array(("node_id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", Array(_TOPIC)),
        ("cluster_authorized_operations", Int32),
    )


class _MetadataV8(RequestStruct):  # type: ignore[misc]
    API_KEY = _MetadataReplyV8.API_KEY
    API_VERSION = 8  # the first that tells what this user may do to a topic
    RESPONSE_TYPE = _MetadataReplyV8
    SCHEMA = Schema(
        ("topics", Array(_TEXT)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
    )


class Metadata(Request[_MetadataV8]):  # type: ignore[misc]
    """It never creates a topic. None asks for all of them."""

    API_KEY = _MetadataV8.API_KEY

    def __init__(self, topics: list[str] | None, with_rights: bool = False) -> None:
        self._topics = topics
        self._with_rights = with_rights

    def build(self, version: Any) -> Any:
        return version(self._topics, False, False, self._with_rights)
