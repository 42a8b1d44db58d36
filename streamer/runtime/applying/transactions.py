"""Transactions on a target, as blocks."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from streamer.ports.target import Ledger, Transaction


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
