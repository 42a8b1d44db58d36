"""Waiting for the first of several things."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")


@asynccontextmanager
async def background(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Run `work` beside the block. It has ended when the block has, and its error is the block's to read."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def first_of(one: Coroutine[Any, Any, object], other: Coroutine[Any, Any, object]) -> None:
    """End, or fail, as the first of the two does, and cancel the other."""
    async with background(one) as first, background(other) as second:
        await asyncio.wait([first, second], return_when=asyncio.FIRST_COMPLETED)
        (first if first.done() else second).result()
