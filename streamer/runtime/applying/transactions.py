"""Transactions on a target, as blocks."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, cast

from streamer.config.model import Config
from streamer.ports.target import Ledger, Target, Transaction


def of_deployment(target: Target, deployment: str) -> Target:
    """`target`, with a part of the ledger that no applier of a config with another `name` shares."""
    is_default = deployment == Config.model_fields["name"].default
    return target if is_default else cast(Target, _OfDeployment(target, deployment))


class _OfDeployment:
    def __init__(self, target: Target, deployment: str) -> None:
        self._target = target
        self._deployment = deployment

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    async def begin(self, applier: str, writing: bool = True) -> Transaction:
        return await self._target.begin(f"{self._deployment}/{applier}", writing)


def writing(ledger: Ledger, applier: str) -> AbstractAsyncContextManager[Transaction]:
    """It commits unless the block raises."""
    return _transaction(ledger, applier, is_writing=True)


def reading(ledger: Ledger, applier: str) -> AbstractAsyncContextManager[Transaction]:
    return _transaction(ledger, applier, is_writing=False)


@asynccontextmanager
async def _transaction(ledger: Ledger, applier: str, is_writing: bool) -> AsyncIterator[Transaction]:
    transaction = await ledger.begin(applier, is_writing)
    try:
        yield transaction
        await transaction.commit()
    finally:
        await transaction.close()
