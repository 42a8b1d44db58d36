"""Tells a difference from a row in flight, by how a key looks each time that the pipeline has caught up."""

from typing import Literal

import msgspec
from msgspec.structs import replace

Verdict = Literal["missing", "extra", "changed"]

ROUNDS = 5
_CALM_ROUNDS = 2  # a change just before one look has been sent and applied by the next


class History(msgspec.Struct, frozen=True, array_like=True):
    """Of a key whose sides have differed at every look."""

    verdict: Verdict | None = None
    columns: tuple[str, ...] = ()
    source: int = 0  # fingerprints, as last seen
    target: int = 0
    calm: int = 0  # the rounds in a row in which nothing happened to it
    ignored: int = 0  # the rounds in a row in which the source's row changed, and the target's did not
    is_repaired: bool = False
    refusal: str | None = None  # why it could not be repaired

    def seen(self, verdict: Verdict, columns: tuple[str, ...], source: int, target: int) -> "History":
        is_target_still = self.verdict is not None and target == self.target
        calm = self.calm + 1 if is_target_still and source == self.source else 0
        ignored = self.ignored + (source != self.source) if is_target_still else 0
        return History(verdict, columns, source, target, calm, ignored)

    def touched(self) -> "History":
        """An event was sent for it, so it may have changed and changed back between two looks."""
        return self if self.is_difference else replace(self, calm=-1)

    def settled(self) -> "History":
        """Nothing is running, so nothing is on its way."""
        return replace(self, calm=_CALM_ROUNDS)

    @property
    def is_difference(self) -> bool:
        return self.calm >= _CALM_ROUNDS or self.ignored >= ROUNDS - 1
