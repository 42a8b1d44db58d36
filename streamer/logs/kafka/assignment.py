"""How a group's leader deals out the work."""

from collections.abc import Mapping
from itertools import product

from streamer.core.records import Partition
from streamer.core.stored import Stored


class Bid(Stored, frozen=True):
    """What a member tells the leader when it joins."""

    wanted: frozenset[Partition]
    held: frozenset[Partition]


def assign(bids: Mapping[str, Bid]) -> dict[str, set[Partition]]:
    """Each wanted partition to one member that wants it: evenly, and moving as few as it can."""
    shares: dict[str, set[Partition]] = {member: set() for member in sorted(bids)}

    def idlest(partition: Partition) -> str:
        return min((m for m in shares if partition in bids[m].wanted), key=lambda m: len(shares[m]))

    owners = {
        partition: member for member, bid in sorted(bids.items()) for partition in bid.held & bid.wanted
    }
    for partition, member in owners.items():
        shares[member].add(partition)
    for partition in sorted(frozenset().union(*(bid.wanted for bid in bids.values())) - owners.keys()):
        shares[idlest(partition)].add(partition)

    while _move_one(shares, bids):
        pass
    return shares


def _move_one(shares: dict[str, set[Partition]], bids: Mapping[str, Bid]) -> bool:
    by_load = sorted(shares, key=lambda member: len(shares[member]))
    for giver, taker in product(reversed(by_load), by_load):
        if len(shares[giver]) > len(shares[taker]) + 1 and (movable := shares[giver] & bids[taker].wanted):
            partition = max(movable)
            shares[giver].remove(partition)
            shares[taker].add(partition)
            return True
    return False
