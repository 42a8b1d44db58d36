"""The requests that go to a partition's leader: produce, fetch and list offsets."""

from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum
from itertools import zip_longest
from typing import Any, NamedTuple

from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.produce import ProduceRequest

from streamer.core.errors import OffsetGoneError, UnavailableError
from streamer.core.records import Extent, Partition, offset_gone
from streamer.logs.kafka.batches import batches_in
from streamer.logs.kafka.cluster import Cluster
from streamer.logs.kafka.codes import Code, require
from streamer.logs.kafka.connections import Address
from streamer.logs.kafka.wire import nest, unnest

_ALL_REPLICAS = -1
_REPLICATION_MS = 30_000
_CONSUMER = -1
_LATEST, _EARLIEST = -1, -2
_FETCH_BYTES = 4 << 20
_PARTITION_FETCH_BYTES = 1 << 20
_FETCH_PATIENCE_SECONDS = 15.0


class Isolation(IntEnum):
    UNCOMMITTED = 0
    COMMITTED = 1


class Chunk(NamedTuple):
    batches: list[Any]
    aborted: Sequence[tuple[int, int]]


async def produce(
    cluster: Cluster, transactional_id: str | None, batches: Mapping[Partition, Sequence[bytes]]
) -> dict[Partition, int]:
    """Return where each partition's last batch starts, once every replica holds every batch."""

    async def ask(leader: Address, partitions: list[Partition]) -> dict[Partition, int]:
        # A request takes one batch for each partition.
        rounds = [
            nest({p: (p.number, batch) for p, batch in zip(partitions, row, strict=True) if batch})
            for row in zip_longest(*(batches[partition] for partition in partitions))
        ]
        requests = [ProduceRequest(transactional_id, _ALL_REPLICAS, _REPLICATION_MS, one) for one in rounds]
        offsets = {}
        for reply in await cluster.send(leader, requests):
            for partition, (code, offset, *_) in unnest(reply.topics):
                require(code, f"write to topic {partition.topic!r}")
                offsets[partition] = offset
        return offsets

    return await cluster.ask_leaders(batches, ask)


async def fetch(
    cluster: Cluster,
    offsets: Mapping[Partition, int],
    isolation: Isolation,
    wait: float = 0.0,
    partition_bytes: int = _PARTITION_FETCH_BYTES,
) -> dict[Partition, Chunk]:
    async def ask(leader: Address, partitions: list[Partition]) -> dict[Partition, Chunk]:
        wanted = nest({p: (p.number, offsets[p], partition_bytes) for p in partitions})
        request = FetchRequest(int(wait * 1000), 1, _FETCH_BYTES, isolation, wanted, "")
        (reply,) = await cluster.send(leader, [request], wait + _FETCH_PATIENCE_SECONDS)
        require(reply.error_code, "serve a fetch")
        chunks = {}
        for partition, (code, *_, aborted, _, data) in unnest(reply.topics):
            if code == Code.OFFSET_OUT_OF_RANGE:
                raise await _out_of_range(cluster, partition, offsets[partition])
            require(code, f"read topic {partition.topic!r}")
            chunks[partition] = Chunk(batches_in(partition, data or b""), aborted or ())
        return chunks

    return await cluster.ask_leaders(offsets, ask)


async def batch_at(cluster: Cluster, partition: Partition, offset: int) -> Any:
    """The batch that holds this offset, or else the next, committed or not. None if there is neither."""
    try:
        chunks = await fetch(cluster, {partition: offset}, Isolation.UNCOMMITTED, partition_bytes=1)
    except OffsetGoneError:
        return None
    return next(iter(chunks[partition].batches), None)


async def starts(cluster: Cluster, partitions: Collection[Partition]) -> dict[Partition, int]:
    return await _list_offsets(cluster, partitions, _EARLIEST, Isolation.UNCOMMITTED)


async def ends(
    cluster: Cluster, partitions: Collection[Partition], isolation: Isolation
) -> dict[Partition, int]:
    """The high watermarks, or for COMMITTED the offsets at which the first open transactions begin."""
    return await _list_offsets(cluster, partitions, _LATEST, isolation)


async def _list_offsets(
    cluster: Cluster, partitions: Collection[Partition], which: int, isolation: Isolation
) -> dict[Partition, int]:
    async def ask(leader: Address, its: list[Partition]) -> dict[Partition, int]:
        request = OffsetRequest(_CONSUMER, isolation, nest({p: (p.number, which) for p in its}))
        (reply,) = await cluster.send(leader, [request])
        offsets = {}
        for partition, (code, _, offset) in unnest(reply.topics):
            require(code, f"describe topic {partition.topic!r}")
            offsets[partition] = offset
        return offsets

    return await cluster.ask_leaders(partitions, ask)


async def _out_of_range(cluster: Cluster, partition: Partition, offset: int) -> Exception:
    first = (await starts(cluster, [partition]))[partition]
    end = (await ends(cluster, [partition], Isolation.UNCOMMITTED))[partition]
    if first <= offset <= end:
        return UnavailableError(f"Kafka briefly lacked offset {offset} of topic {partition.topic!r}.")
    return offset_gone(partition, offset, Extent(first, end))
