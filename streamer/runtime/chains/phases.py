"""One attempt at each phase of a step."""

import logging
import re
import time
from functools import cache
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from streamer.config.chains import CallSettings, StepSettings
from streamer.core.chain import ChainState, Phase, announced_rows
from streamer.core.errors import FencedError, UnavailableError
from streamer.ports.calls import Call, Scripts
from streamer.runtime.chains.parts import Parts
from streamer.runtime.chains.reading import require_reader, sent_by, until_applied
from streamer.runtime.deadlines import within
from streamer.runtime.task import Report, Run

logger = logging.getLogger(__name__)

READY_SECONDS = 1.0
_IN_URL = re.compile(r"(?<=[/=]):(source|request)\b")


class Phases:
    def __init__(self, chain: str, parts: Parts) -> None:
        self._chain = chain
        self._parts = parts
        self._scripts: dict[str, Scripts] = {}
        self.applier = cache(parts.applier)

    async def attempt(
        self, step: StepSettings, state: ChainState, run: Run, tries: Report
    ) -> ChainState | None:
        """The state with what the phase has learnt, or None if it was told to stop before its end."""
        if state.phase is Phase.WAIT:
            return await self._wait(step, state, run, tries)
        if state.phase is Phase.READ:
            return await self._read(step, state, run, tries)
        call = step.request if state.phase is Phase.REQUEST else step.process
        assert call is not None
        values = _values(state)
        if call.sql:
            await self.scripts(self._parts.config.sql_connection(step, state.phase)).run(call.sql, values)
        else:
            await self._call(call, state.phase, values)
        return state

    def scripts(self, connection: str) -> Scripts:
        if connection not in self._scripts:
            self._scripts[connection] = self._parts.scripts(connection)
        return self._scripts[connection]

    async def close(self) -> None:
        """The next run may be a day away, and a connection would not last that long unused."""
        for scripts in self._scripts.values():
            await scripts.close()

    async def _call(self, settings: CallSettings, phase: Phase, values: dict[str, str]) -> None:
        facts = {"chain": self._chain, "phase": phase.value, **values}
        key = values["request"] + ("" if phase is Phase.REQUEST else f".{phase}")
        environment = {f"STREAMER_{name.upper()}": value for name, value in facts.items()}
        caller = self._parts.caller(_filled(settings, values), None)
        try:
            await caller.call(Call(key, msgspec.json.encode(facts), environment))
        finally:
            await caller.close()

    async def _wait(
        self, step: StepSettings, state: ChainState, run: Run, tries: Report
    ) -> ChainState | None:
        assert step.ready is not None
        connection = self._parts.config.sql_connection(step, Phase.WAIT)
        while not run.stopping.is_set():
            began = time.monotonic()
            asking = self.scripts(connection).first_row(step.ready, _values(state))
            row = await within(self._parts.config.timeout, f"Connection {connection!r}", asking)
            if row is not None:
                return replace(state, row_count=announced_rows(row))
            tries.rounds += 1
            logger.debug("not_ready", extra={"chain": self._chain, "source": state.source})
            await run.pause(max(READY_SECONDS - (time.monotonic() - began), 0))
        return None

    async def _read(
        self, step: StepSettings, state: ChainState, run: Run, tries: Report
    ) -> ChainState | None:
        log, poller = self._parts.log, self._parts.poller(step.poller) if step.poller else None
        tables = await poller.tables() if poller else []
        if step.applier:
            require_reader(tables, self._parts.config, step.applier)
        if poller:
            try:
                await poller.run(Run(once=True, stopping=run.stopping))
            except FencedError as error:
                raise UnavailableError(str(error)) from None
            finally:
                tries.counts["events"] += poller.report.counts["events"]
            if run.stopping.is_set():
                return None
            state.require_all_rows(await sent_by(log, poller.name))
        if step.applier:
            await until_applied(log, tables, self.applier(step.applier), run)
        return None if run.stopping.is_set() else state


def _values(state: ChainState) -> dict[str, str]:
    return {"source": state.source, "request": state.request}


def _filled(settings: CallSettings, values: dict[str, str]) -> CallSettings:
    """A value fills a whole argument, or one part of a URL, so it stays text."""
    if settings.command:
        arguments = {f":{name}": value for name, value in values.items()}
        command = (settings.command[0], *(arguments.get(word, word) for word in settings.command[1:]))
        return settings.model_copy(update={"command": command})
    url = _IN_URL.sub(lambda found: quote(values[found[1]], safe=""), settings.url or "")
    return settings.model_copy(update={"url": url})
