"""A source's clock and open transactions at one instant."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Probe:
    now: float  # the database's clock just before it listed its writers, in seconds since 1970
    taken: float  # time.monotonic() just before we asked
    utc_offset: float = 0.0  # what the database adds to `now` to fill a column that has no zone
    writers: Mapping[str, str] = field(default_factory=dict)  # each open transaction's id, and words for it
    ageless: frozenset[str] = frozenset()  # writers that may have had another id at the last probe
    version: str | None = None  # for WrittenSince
    commits: str | None = None  # if two probes have the same, no table changed between them
    next_value: int | None = None  # of the counter that fills the cursor column. It is never stale

    def clock_at(self, monotonic: float) -> float:
        """The database's clock at a later moment of ours, erring late."""
        return self.now + monotonic - self.taken
