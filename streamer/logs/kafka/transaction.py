"""One transactional id's dealings with its coordinator."""

from collections.abc import Iterable
from typing import Any, Self

from aiokafka.protocol.transaction import AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest

from streamer.core.records import Partition
from streamer.logs.kafka.cluster import Cluster, Role
from streamer.logs.kafka.codes import Code, require
from streamer.logs.kafka.wire import nest, unnest

_TIMEOUT_MS = 60_000


class Transactions:
    def __init__(self, cluster: Cluster, transactional_id: str, producer_id: int, epoch: int) -> None:
        self.id = transactional_id
        self.producer = (producer_id, epoch)
        self._cluster = cluster
        self._included: set[Partition] = set()

    @classmethod
    async def claim(cls, cluster: Cluster, transactional_id: str) -> Self:
        """The coordinator answers only once the last owner's transaction has ended on every partition."""
        request = InitProducerIdRequest(transactional_id, _TIMEOUT_MS)
        reply = await cluster.ask_coordinator(Role.TRANSACTION, transactional_id, request)
        return cls(cluster, transactional_id, reply.producer_id, reply.producer_epoch)

    async def include(self, partitions: Iterable[Partition]) -> None:
        new = {partition: partition.number for partition in partitions if partition not in self._included}
        if new:
            self._included.update(new)
            request = AddPartitionsToTxnRequest(self.id, *self.producer, nest(new))
            await self._cluster.ask_coordinator(Role.TRANSACTION, self.id, request, self._check_included)

    async def end(self, commit: bool) -> None:
        if self._included:
            request = EndTxnRequest(self.id, *self.producer, commit)
            await self._cluster.ask_coordinator(Role.TRANSACTION, self.id, request)
            self._included.clear()

    def _check_included(self, reply: Any) -> None:
        # The partition at fault comes first: its neighbours only say that they were not attempted.
        results = sorted(unnest(reply.errors), key=lambda result: result[1] == [Code.OPERATION_NOT_ATTEMPTED])
        for partition, (code,) in results:
            require(code, f"write to topic {partition.topic!r} with transactional id {self.id!r}")
