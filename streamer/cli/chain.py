"""`streamer chain`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from streamer.cli.common import reports, show, table, with_deployment
from streamer.cli.run import stop_on_signals
from streamer.runtime.supervisor import Job, Supervisor
from streamer.runtime.task import Run
from streamer.runtime.waiting import first_of

if TYPE_CHECKING:
    from streamer.runtime.chains.chain import Chain
    from streamer.wiring import Deployment

_AT = ("phase", "request")  # shown for the step that the run has reached

_name_argument = click.argument("name")
_wait_option = click.option(
    "--wait", is_flag=True, help="Run it to its end, here unless `streamer run` does."
)


@click.group()
def chain() -> None:
    """Drive a chain, also while `streamer run` runs elsewhere."""


@chain.command()
@_name_argument
@_wait_option
@reports
@with_deployment
async def start(deployment: Deployment, name: str, wait: bool, as_json: bool) -> int:
    """Start a run. With --wait, one that is under way is finished instead."""
    its = deployment.chain(name)
    await its.start(or_join=wait)
    return await _conclude(deployment, its, wait, as_json)


@chain.command()
@_name_argument
@reports
@with_deployment
async def status(deployment: Deployment, name: str, as_json: bool) -> None:
    """Print the latest run's step, phase, request id and error."""
    facts = await deployment.chain(name).show()
    show(as_json, facts, _describe(facts))


@chain.command()
@_name_argument
@_wait_option
@click.option("--accept", is_flag=True, help="Go on although the step's rows are not those announced.")
@reports
@with_deployment
async def retry(deployment: Deployment, name: str, wait: bool, accept: bool, as_json: bool) -> int:
    """Go on with a halted run, with the same request id."""
    its = deployment.chain(name)
    await its.retry(accept)
    return await _conclude(deployment, its, wait, as_json)


@chain.command()
@_name_argument
@reports
@with_deployment
async def cancel(deployment: Deployment, name: str, as_json: bool) -> int:
    """Give up the unfinished run. What it has done stays done."""
    its = deployment.chain(name)
    await its.cancel()
    return await _conclude(deployment, its, False, as_json)


async def _conclude(deployment: Deployment, its: Chain, wait: bool, as_json: bool) -> int:
    this_run, has_failed = Run(once=True), False
    if wait:
        config = deployment.config
        job = Job(its, config.retry_of(config.chains[its.report.name], once=True))
        supervisor = Supervisor([job], deployment.log, this_run, config.timeout)
        await first_of(supervisor.run(), stop_on_signals(this_run).wait())
        has_failed = bool(supervisor.errors)
    facts = await its.show()
    show(as_json, facts, _describe(facts))
    return int(has_failed or (this_run.stopping.is_set() and facts["state"] != "done"))


def _describe(facts: dict[str, Any]) -> str:
    name, state = facts["name"], facts["state"]
    if not facts["run"]:
        return f"Chain {name} was never started. Start it with `streamer chain start {name}`."
    times = f"started {facts['started_at']}" + (f", ended {facts['ended_at']}" if facts["ended_at"] else "")
    rows = [
        [
            number,
            step["source"],
            step["state"],
            *(facts[key] if number == facts["step"] else None for key in _AT),
        ]
        for number, step in enumerate(facts["steps"], 1)
    ]
    lines = [f"Chain {name}, run {facts['run']}: {state} ({times})"]
    lines.append(table(["STEP", "SOURCE", "STATE", *map(str.upper, _AT)], rows))
    if facts["error"]:
        lines.append(facts["error"])
    if state == "halted":
        lines.append(f"Go on with `streamer chain retry {name}`, or use `streamer chain cancel {name}`.")
    elif state == "running" and not facts["is_driven"]:
        lines.append(f"It goes on under `streamer run`, or with `streamer chain start {name} --wait`.")
    return "\n".join(lines)
