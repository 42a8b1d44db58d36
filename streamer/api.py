"""Streamer inside your own event loop. It installs no signal or log handlers."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import msgspec

from streamer.core.errors import StreamerError
from streamer.core.tasks import Kind
from streamer.runtime.following import follow
from streamer.runtime.task import Report, Run
from streamer.service import supervised
from streamer.wiring import Deployment

__all__ = ["Event", "Report", "StreamerError", "events", "run"]


@dataclass(frozen=True, slots=True)
class Event:
    partition: int
    offset: int
    raw_key: bytes | None
    raw_value: bytes | None

    @property
    def key(self) -> Any:
        return None if self.raw_key is None else msgspec.json.decode(self.raw_key)

    @property
    def value(self) -> Any:
        """The decoded JSON, or None for a tombstone."""
        return None if self.raw_value is None else msgspec.json.decode(self.raw_value)


async def run(
    config: str | PathLike[str] = "streamer.yaml", *, once: bool = False, stop: asyncio.Event | None = None
) -> list[Report]:
    """Run all that the config describes until `stop` is set or, with `once`, until it has caught up.

    A task that fails leaves the others running. Its error is raised when they have ended too.
    """
    this_run = Run(once, stop or asyncio.Event())
    async with (
        Deployment.load(Path(config)) as deployment,
        supervised(deployment, dict.fromkeys(get_args(Kind), ()), this_run) as supervisor,
    ):
        await supervisor.run()
    for error in supervisor.errors.values():
        raise error
    return supervisor.reports


async def events(
    topic: str, config: str | PathLike[str] = "streamer.yaml", *, once: bool = False
) -> AsyncGenerator[Event, None]:
    """A topic's committed events from its beginning: for ever or, with `once`, to its present end."""
    async with (
        Deployment.load(Path(config)) as deployment,
        aclosing(follow(deployment.log, topic, once)) as pages,
    ):
        async for page in pages:
            for offset, key, value in zip(page.offsets, page.keys, page.values, strict=True):
                yield Event(page.partition.number, offset, key, value)
