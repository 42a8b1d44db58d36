"""Reading committed records from Kafka, one fetch ahead of the caller."""

import asyncio
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from streamer.core.records import Extent, Fetched, Partition, offset_gone
from streamer.logs.kafka import leaders
from streamer.logs.kafka.batches import committed, headers_of, records_in
from streamer.logs.kafka.cluster import Cluster, MissingPartitionError
from streamer.logs.kafka.connections import Address
from streamer.logs.kafka.leaders import Chunk, Isolation

_PAGE_BYTES = 4 << 20
_RECORD_BYTES = 100  # about what Python spends on a record beside its contents
_LONG_POLL_SECONDS = 2.0
_MISSING_TOPIC_SECONDS = 0.5


@dataclass
class _Backlog:
    """What has arrived of one partition. Batches stay compressed until they are handed out."""

    handed_out: int
    received: int
    batches: deque[Any] = field(default_factory=deque)


class KafkaReader:
    def __init__(self, cluster: Cluster, offsets: Mapping[Partition, int]) -> None:
        self._cluster = cluster
        self._backlogs = {partition: _Backlog(offset, offset) for partition, offset in offsets.items()}
        self._requests: dict[asyncio.Task[dict[Partition, Chunk]], list[Partition]] = {}

    async def fetch(self, wait: float) -> list[Fetched]:
        loop = asyncio.get_running_loop()
        give_up_at = loop.time() + wait
        while not self._has_news():
            self._request_more()
            remaining = max(give_up_at - loop.time(), 0)
            if not self._requests:
                return await asyncio.sleep(remaining, [])
            done, _ = await asyncio.wait(
                self._requests, timeout=remaining, return_when=asyncio.FIRST_COMPLETED
            )
            if not done:
                return []
            for request in done:
                self._receive(request)
        self._request_more()
        await asyncio.sleep(0)  # the broker prepares the next fetch while this one is unpacked
        return self._hand_out()

    async def close(self) -> None:
        requests, self._requests = self._requests, {}
        for request in requests:
            request.cancel()
        await asyncio.gather(*requests, return_exceptions=True)

    def _has_news(self) -> bool:
        return any(backlog.handed_out < backlog.received for backlog in self._backlogs.values())

    def _request_more(self) -> None:
        """One request for each leader. Replies wait in their tasks until the backlog is empty."""
        asked = {partition for its in self._requests.values() for partition in its}
        by_leader: dict[Address | None, list[Partition]] = {}
        for partition in self._backlogs:
            if partition not in asked:
                by_leader.setdefault(self._cluster.leaders.get(partition), []).append(partition)
        for leader, its in by_leader.items():
            offsets = {partition: self._backlogs[partition].received for partition in its}
            # Unknown leaders may be several, and a quiet one must not hold back the others.
            request = asyncio.create_task(self._request(offsets, _LONG_POLL_SECONDS if leader else 0))
            self._requests[request] = its

    async def _request(self, offsets: dict[Partition, int], wait: float) -> dict[Partition, Chunk]:
        while offsets:
            try:
                return await leaders.fetch(self._cluster, offsets, Isolation.COMMITTED, wait)
            except MissingPartitionError as missing:
                if offset := offsets.pop(missing.partition):
                    raise offset_gone(missing.partition, offset, Extent(0, 0)) from None
        return await asyncio.sleep(_MISSING_TOPIC_SECONDS, {})

    def _receive(self, request: asyncio.Task[dict[Partition, Chunk]]) -> None:
        del self._requests[request]
        for partition, chunk in request.result().items():
            if chunk.batches:
                # To the back of the line, since a broker fills its reply in the order asked.
                backlog = self._backlogs[partition] = self._backlogs.pop(partition)
                backlog.batches.extend(committed(chunk.batches, chunk.aborted))
                backlog.received = max(backlog.received, chunk.batches[-1].next_offset)

    def _hand_out(self) -> list[Fetched]:
        ready = [p for p, backlog in self._backlogs.items() if backlog.handed_out < backlog.received]
        found = []
        room = _PAGE_BYTES
        for place, partition in enumerate(ready):
            if room > 0:
                fetched, size = _unpack(partition, self._backlogs[partition], room // (len(ready) - place))
                found.append(fetched)
                room -= size
        return found


def _unpack(partition: Partition, backlog: _Backlog, room: int) -> tuple[Fetched, int]:
    records: list[Any] = []
    keys: list[bytes | None] = []
    values: list[bytes | None] = []
    size = 0
    end = backlog.handed_out
    while backlog.batches and size <= room:
        batch = backlog.batches[0]
        its = records_in(partition, batch, end)
        its_values = [record.value for record in its]
        size += sum(map(len, filter(None, its_values))) + len(its) * _RECORD_BYTES
        records += its
        keys += [record.key for record in its]
        values += its_values
        end = max(end, backlog.batches.popleft().next_offset)
    backlog.handed_out = end if backlog.batches else backlog.received
    headers = list(map(headers_of, records)) if any(map(headers_of, records)) else None
    appended_at = max(records[-1].timestamp or 0, 0) / 1000 if records else 0.0
    offsets = [record.offset for record in records]
    return Fetched(partition, offsets, keys, values, headers, backlog.handed_out, appended_at), size
