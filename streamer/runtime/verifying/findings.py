"""What a comparison found. These are the fields of `verify --json`."""

from dataclasses import dataclass, field

from streamer.core.rows import Value
from streamer.runtime.verifying.history import Verdict


@dataclass(frozen=True)
class Difference:
    kind: Verdict
    key: dict[str, Value]
    columns: tuple[str, ...]
    repaired: bool
    reason: str | None  # why the repair left it


@dataclass
class Findings:
    """Of one table."""

    source: str
    target: str | None = None
    source_rows: int = 0
    target_rows: int = 0
    missing: int = 0
    extra: int = 0
    changed: int = 0
    repaired: int = 0
    in_flight: int = 0  # rows that never stood still for long enough to be judged
    differences: list[Difference] = field(default_factory=list)  # the first few
    notes: list[str] = field(default_factory=list)
    error: str | None = None

    @property
    def found(self) -> int:
        return self.missing + self.extra + self.changed

    @property
    def is_right(self) -> bool:
        return self.found == self.repaired and not self.error
