"""What `streamer check` says about a chain. Its pollers and appliers have checks of their own."""

import uuid

from streamer.config.chains import StepSettings
from streamer.core.chain import Phase
from streamer.core.errors import ConfigError, StreamerError
from streamer.core.findings import Finding
from streamer.runtime.chains.parts import Parts
from streamer.runtime.chains.phases import Phases
from streamer.runtime.chains.reading import require_reader
from streamer.runtime.deadlines import within


async def check_step(step: StepSettings, parts: Parts, phases: Phases) -> list[Finding]:
    found: list[Finding] = []
    try:
        for phase, call in ((Phase.REQUEST, step.request), (Phase.PROCESS, step.process)):
            if call and call.sql:
                connection = await _ask(step, phase, "SELECT 1", parts, phases)
                found.append(Finding("ok", f"Connection {connection!r} answers. `{phase}` was not tried."))
            elif call:
                found += await parts.caller(call, None).check()
        if step.ready:
            await _ask(step, Phase.WAIT, step.ready, parts, phases)
            found.append(Finding("ok", "`ready` runs."))
        if step.poller and step.applier:
            require_reader(await parts.poller(step.poller).tables(), parts.config, step.applier)
    except ConfigError:
        raise
    except StreamerError as error:
        found.append(Finding("error", f"Step {step.source}: {error}"))
    if step.request and step.poller and not step.ready:
        found.append(
            Finding("warning", f"Step {step.source} has no `ready`, so it reads right after `request`.")
        )
    return found


async def _ask(step: StepSettings, phase: Phase, sql: str, parts: Parts, phases: Phases) -> str:
    connection = parts.config.sql_connection(step, phase)
    asking = phases.scripts(connection).first_row(sql, {"source": step.source, "request": str(uuid.uuid4())})
    await within(parts.config.timeout, f"Connection {connection!r}", asking)
    return connection
