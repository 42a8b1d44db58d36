"""Membership of a consumer group. It only shares out work: fencing, not the group, keeps writes safe."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest
from aiokafka.protocol.group import HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest

from streamer.core.errors import StreamerError
from streamer.core.records import Partition
from streamer.logs.kafka.assignment import Bid, assign
from streamer.logs.kafka.cluster import Cluster, Role
from streamer.logs.kafka.codes import Code, require
from streamer.logs.kafka.wire import nest, unnest

Share = frozenset[Partition]

_SESSION_MS = 6_000  # the least that a broker allows by default
# A rebalance drops whoever has not rejoined by then, so a killed process delays its successor only this long.
_REBALANCE_MS = 2_000
_HEARTBEAT_SECONDS = 0.6
_PATIENCE_SECONDS = 15.0
_SLOWEST_LOOK_SECONDS = 5.0
_LEAVE_SECONDS = 1.0
_NO_GENERATION = -1
_DEFAULT_RETENTION = -1
_REJOIN = (
    Code.REBALANCE_IN_PROGRESS,
    Code.ILLEGAL_GENERATION,
    Code.UNKNOWN_MEMBER_ID,
    Code.MEMBER_ID_REQUIRED,
)


class Member:
    def __init__(self, cluster: Cluster, group_id: str, protocol_type: str = "consumer") -> None:
        self._cluster = cluster
        self._group_id = group_id
        self._protocol_type = protocol_type
        self._id = ""
        self._generation = _NO_GENERATION
        self._share: Share | None = None
        self._changed = asyncio.Event()

    async def shares(self, look: Callable[[], Awaitable[Share]]) -> AsyncGenerator[Share, None]:
        """`look` gives all the work that this member could do. Heartbeats go on while the caller is busy."""
        staying = asyncio.create_task(self._stay(look))
        staying.add_done_callback(lambda _: self._changed.set())
        last = None
        try:
            while not staying.done():
                await self._changed.wait()
                self._changed.clear()
                if self._share is not None and self._share != last:
                    last = self._share
                    yield last
            await staying
        finally:
            staying.cancel()
            await asyncio.gather(staying, return_exceptions=True)
            await self._leave()

    async def commit(self, offsets: Mapping[Partition, int]) -> None:
        """A commit that a rebalance or the group's live members rule out is dropped: another will follow."""

        def check(reply: Any) -> None:
            for partition, (code,) in unnest(reply.topics):
                if code not in (*_REJOIN, Code.UNKNOWN_TOPIC_OR_PARTITION):
                    require(code, f"read topic {partition.topic!r} in group {self._group_id!r}")

        topics = nest({partition: (partition.number, offset, "") for partition, offset in offsets.items()})
        request = OffsetCommitRequest(self._group_id, self._generation, self._id, _DEFAULT_RETENTION, topics)
        await self._cluster.ask_coordinator(Role.GROUP, self._group_id, request, check)

    async def _stay(self, look: Callable[[], Awaitable[Share]]) -> None:
        began = time.monotonic()
        while True:
            wanted = await look()
            looked_at = time.monotonic()
            if not await self._join(wanted):
                continue
            while await self._beat():
                # Topics mostly appear soon after a start, and listing those of a large cluster is costly.
                if time.monotonic() - looked_at > min((looked_at - began) / 10, _SLOWEST_LOOK_SECONDS):
                    looked_at = time.monotonic()
                    if await look() != wanted:
                        break

    async def _join(self, wanted: Share) -> bool:
        topics = sorted({partition.topic for partition in wanted})
        bid = ConsumerProtocolMemberMetadata(0, topics, Bid(wanted, self._share or frozenset()).to_bytes())
        protocols = [("streamer", bid.encode())]
        joined = await self._ask(
            JoinGroupRequest(
                self._group_id, _SESSION_MS, _REBALANCE_MS, self._id, None, self._protocol_type, protocols
            )
        )
        if joined.error_code in (0, Code.MEMBER_ID_REQUIRED):
            self._id = joined.member_id
        if joined.error_code:
            return False
        self._generation = joined.generation_id
        dealt = self._deal(joined.members)
        synced = await self._ask(SyncGroupRequest(self._group_id, self._generation, self._id, None, dealt))
        if synced.error_code:
            return False
        mine = ConsumerProtocolMemberAssignment.decode(synced.member_assignment).partitions()
        self._hold(frozenset(Partition(*partition) for partition in mine))
        return True

    def _deal(self, members: list[Any]) -> list[tuple[str, bytes]]:
        """Only the leader is told the members."""
        what = f"A member of group {self._group_id!r}"
        bids = {
            member: Bid.from_bytes(ConsumerProtocolMemberMetadata.decode(data).user_data, what)
            for member, *_, data in members
        }
        return [
            (member, ConsumerProtocolMemberAssignment(0, nest({p: p.number for p in share}), b"").encode())
            for member, share in assign(bids).items()
        ]

    async def _beat(self) -> bool:
        await asyncio.sleep(_HEARTBEAT_SECONDS)
        reply = await self._ask(HeartbeatRequest(self._group_id, self._generation, self._id))
        return not reply.error_code

    async def _leave(self) -> None:
        if self._id:
            request = LeaveGroupRequest(self._group_id, self._id)
            self._id, self._generation = "", _NO_GENERATION
            with suppress(StreamerError, TimeoutError):
                async with asyncio.timeout(_LEAVE_SECONDS):
                    await self._ask(request)

    async def _ask(self, request: Any) -> Any:
        def check(reply: Any) -> None:
            if reply.error_code not in _REJOIN:
                require(reply.error_code, Role.GROUP.action(self._group_id))

        reply = await self._cluster.ask_coordinator(
            Role.GROUP, self._group_id, request, check, _PATIENCE_SECONDS
        )
        if reply.error_code == Code.UNKNOWN_MEMBER_ID:
            # The group has given us up for dead, and our share to others.
            self._id, self._generation = "", _NO_GENERATION
            if self._share:
                self._hold(frozenset())
        return reply

    def _hold(self, share: Share) -> None:
        self._share = share
        self._changed.set()


async def committed_offsets(cluster: Cluster, group_id: str) -> dict[Partition, int]:
    reply = await cluster.ask_coordinator(Role.GROUP, group_id, OffsetFetchRequest(group_id, None))
    offsets = {}
    for partition, (offset, _, code) in unnest(reply.topics):
        require(code, f"read the offsets of group {group_id!r}")
        if offset >= 0:
            offsets[partition] = offset
    return offsets
