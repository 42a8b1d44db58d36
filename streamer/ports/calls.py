"""The ports for work that a user supplies: a program or a URL, and a chain's SQL."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from streamer.core.findings import Finding


class Call(NamedTuple):
    key: str  # the same whenever this call is repeated
    body: bytes
    facts: Mapping[str, str]  # a program's extra environment. They never hold row data


class Caller(Protocol):
    async def call(self, call: Call) -> None:
        """Raise DataError if this call was refused, and UnavailableError if a later try may do.

        Cancelling it ends a program, and all that the program started.
        """

    async def check(self) -> list[Finding]:
        """It starts nothing and sends no request."""

    async def close(self) -> None: ...


class Scripts(Protocol):
    """A user's SQL. Each `:name` of `values` stands for that text."""

    async def run(self, sql: str, values: Mapping[str, str]) -> None:
        """One or more statements, in one transaction where the engine allows."""

    async def first_row(self, sql: str, values: Mapping[str, str]) -> dict[str, Any] | None: ...

    async def close(self) -> None:
        """A later call connects anew."""
