"""The part of the Source port that writes. Only queues use it, and its errors are a Source's."""

from collections.abc import Sequence
from typing import Protocol

from streamer.core.capture import Capture, Changes
from streamer.core.errors import ConfigError
from streamer.core.queues import Acknowledgement, Write
from streamer.core.rows import Rows


class Triggers(Protocol):
    """An engine with no triggers of ours raises a ConfigError from each method."""

    async def changes(self, capture: Capture, where: str | None) -> Changes:
        """Raise unless the triggers work and their table can be drained.

        A row that comes to meet the condition `where` is a `c`, and one that ceases to is a `d`.
        """

    async def backlog(self, capture: Capture) -> int | None:
        """The number of changes that wait, or None if there is no change table."""

    async def installation(self, capture: Capture, with_rows: bool) -> list[str]:
        """Statements that create or renew it all. `with_rows` also records the table's present rows."""

    async def removal(self, capture: Capture) -> list[str]: ...

    async def run(self, statements: Sequence[str]) -> None:
        """In one transaction, where the engine allows."""


class SourceWriter(Triggers, Protocol):
    async def prepare(self, write: Write) -> Acknowledgement:
        """Change nothing, but raise a UserError with the reason if the write would be refused."""

    async def acknowledge(self, how: Acknowledgement, receipts: Rows) -> Sequence[int] | None:
        """Write, in one transaction, to the rows that still match their receipts.

        Return the indexes of the receipts that matched no row. Return None, having written nothing, if
        another session's lock is in the way. Raise TableError if a matching row stays as it was.
        """

    async def close(self) -> None:
        """Its source calls this."""


def read_only(what: str) -> ConfigError:
    """For `Source.writer`. `what` is, for example, "An Excel workbook"."""
    return ConfigError(
        f"{what} is read-only, so it cannot be drained, flagged or given triggers.",
        "Use `detect: increasing`, `timestamp` or `diff`.",
    )
