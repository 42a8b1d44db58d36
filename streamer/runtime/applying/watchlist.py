"""Which keys may have parked events or open exceptions, so that a clean page asks the target about none."""

import time
from collections.abc import Iterable

from streamer.core.apply.kept import STAND_IN, Kept, Status
from streamer.ports.target import Transaction

_MOST_KEYS = 50_000
_RELOAD_SECONDS = 60.0


class Watchlist:
    """For one topic. It may name too many keys, but never too few of its lane's partitions."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._keys: dict[Status, set[str] | None] = dict.fromkeys((Status.PARKED, Status.OPEN))  # None: any
        self._reload_at = 0.0
        self.may_have_stand_ins = True

    async def refresh(self, transaction: Transaction, now: bool = False) -> None:
        if now or (None in self._keys.values() and time.monotonic() >= self._reload_at):
            for status in self._keys:
                keys = await transaction.kept_keys(status, self._topic, _MOST_KEYS)
                self._keys[status] = set(keys) if len(keys) < _MOST_KEYS else None
            known = self._keys[Status.OPEN]
            self.may_have_stand_ins = known is None or any(key.startswith(STAND_IN) for key in known)
            self._reload_at = time.monotonic() + _RELOAD_SECONDS

    def may_have(self, status: Status) -> bool:
        return self._keys[status] != set()

    def among(self, status: Status, row_keys: Iterable[str]) -> list[str]:
        known = self._keys[status]
        return sorted((set(row_keys) if known is None else known.intersection(row_keys)) - {""})

    def add(self, events: Iterable[Kept]) -> None:
        for event in events:
            self.may_have_stand_ins |= event.row_key.startswith(STAND_IN)
            if (known := self._keys.get(event.status)) is not None:
                known.update(event.row_keys)
                if len(known) > _MOST_KEYS:
                    self._keys[event.status] = None
