"""`streamer check`."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import click

from streamer.cli.common import reports, show, with_deployment
from streamer.core.errors import ConfigError, StreamerError
from streamer.core.findings import Finding
from streamer.core.secrets import without_passwords
from streamer.core.tasks import Kind, label_of
from streamer.runtime.sharing import group_of

if TYPE_CHECKING:
    from streamer.wiring import Deployment


@dataclass(frozen=True)
class _Checked:
    subject: str
    findings: list[Finding]

    @property
    def status(self) -> int:
        errors = (finding for finding in self.findings if finding.level == "error")
        return max((2 if error.blames_config else 1 for error in errors), default=0)


@click.command()
@reports
@with_deployment
async def check(deployment: Deployment, as_json: bool) -> int:
    """Try the config against the real servers, and list the grants, topics and ACLs that it needs.

    It changes nothing. Warnings leave the exit status at 0.
    """
    checks = {
        f"{kind} {name}": partial(_check_task, deployment, kind, name)
        for kind, name in deployment.config.all_tasks()
    } | {"log": partial(_check_log, deployment)}
    if address := deployment.config.http:
        from streamer.observe.server import check_address

        checks["http"] = partial(check_address, address)
    results = await asyncio.gather(*(_checked(subject, work) for subject, work in checks.items()))
    findings = [
        {"subject": result.subject, "level": finding.level, "text": without_passwords(finding.text)}
        for result in results
        for finding in result.findings
    ]
    status = max(result.status for result in results)
    verdict = "The check failed." if status else "The check passed."
    show(as_json, {"ok": status == 0, "findings": findings}, "\n\n".join([*map(_describe, results), verdict]))
    return status


async def _checked(subject: str, work: Callable[[], Awaitable[list[Finding]]]) -> _Checked:
    try:
        return _Checked(subject, await work())
    except StreamerError as error:
        return _Checked(subject, [Finding("error", str(error), isinstance(error, ConfigError))])


async def _check_task(deployment: Deployment, kind: Kind, name: str) -> list[Finding]:
    return await deployment.task(kind, name).check()


async def _check_log(deployment: Deployment) -> list[Finding]:
    config = deployment.config
    written = await asyncio.gather(*(_topics_of(deployment, poller) for poller in config.pollers))
    writes = {topic for topics in written for topic in topics}
    reads = {topic for applier in config.appliers.values() for topic in applier.topics}
    alone = config.pollers.keys() - config.chained_pollers()
    shared = [label_of("poller", name) for name in alone] + [
        label_of("chain", name) for name in config.chains
    ]
    groups = [*config.appliers, *([group_of(shared)] if shared else [])]
    claims = bool(config.chains) or not all(applier.connection for applier in config.appliers.values())
    return await deployment.log.check(writes, reads, groups, claims)


async def _topics_of(deployment: Deployment, poller: str) -> list[str]:
    try:
        return await deployment.poller(poller).topics()
    except StreamerError:
        return []  # the poller's own check tells why


def _describe(result: _Checked) -> str:
    return "\n".join([result.subject, *(f"  {each.level:8} {each.text}" for each in result.findings)])
