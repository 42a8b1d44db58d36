"""`streamer status`."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING, Any

import click

from streamer.cli.common import reports, show, table, with_deployment
from streamer.core.errors import StreamerError, listing
from streamer.core.secrets import without_passwords
from streamer.runtime.deadlines import within
from streamer.runtime.presence import read_presences

if TYPE_CHECKING:
    from streamer.wiring import Deployment

# A person asks most often when a server is down, and then wants the rest of the answer soon.
_PATIENCE_SECONDS = 10.0
_NOT_DETAILS = {"kind", "name", "state", "counts", "events", "lag_seconds", "lag_events", "processes", "seen"}


@click.command()
@reports
@with_deployment
async def status(deployment: Deployment, as_json: bool) -> None:
    """Show the state, lag, guarantee in force and last error of every poller, applier and chain."""
    from streamer.observe.overview import overviews

    presences = (await read_presences(deployment.log)).values()
    lines = overviews(deployment.config, presences, time.time())
    tasks = await asyncio.gather(*(_with_stored_state(deployment, line) for line in lines))
    summary = table(["KIND", "NAME", "STATE", "EVENTS", "LAG", "PROCESS"], map(_row, tasks))
    details = filter(None, map(_details, tasks))
    show(as_json, {"name": deployment.config.name, "tasks": tasks}, "\n\n".join([summary, *details]))


async def _with_stored_state(deployment: Deployment, line: dict[str, Any]) -> dict[str, Any]:
    try:
        task = deployment.task(line["kind"], line["name"])
        stored = await within(_PATIENCE_SECONDS, "Its database or the log", task.standing())
    except StreamerError as error:
        return line | {"stored_state_error": without_passwords(str(error))}
    return line | {key: value for key, value in stored.items() if value is not None or key not in line}


def _row(task: dict[str, Any]) -> list[object]:
    lags = [(task["lag_seconds"], "{:.1f} s"), (task["lag_events"], "{} events")]
    lag = ", ".join(form.format(value) for value, form in lags if value is not None)
    processes = ", ".join(task["processes"])
    return [
        task["kind"],
        task["name"],
        task["state"],
        task.get("events", task["counts"]["events"]),
        lag or None,
        processes or None,
    ]


def _details(task: dict[str, Any]) -> str:
    facts = {key: value for key, value in (task["counts"] | task).items() if key not in _NOT_DETAILS}
    lines = [line for key, value in facts.items() if value for line in _fact(key, value, task)]
    return "\n  ".join([f"{task['kind']} {task['name']}", *lines]) if lines else ""


def _fact(key: str, value: Any, task: dict[str, Any]) -> list[str]:
    title = key.replace("_", " ")
    if isinstance(value, dict):
        return [f"{title}:", *(f"  {name}: {each}" for name, each in value.items())]
    if not isinstance(value, list):
        return [f"{title}: {value}"]
    if not isinstance(value[0], dict):
        return [f"{title}: {listing(map(str, value))}"]
    if len(value) == 1 and value[0].keys() <= task.keys():
        return []  # the only table's facts are the task's own
    headers = [name.replace("_", " ").upper() for name in value[0]]
    return table(headers, (list(map(row.get, value[0])) for row in value)).splitlines()
