"""A whole run of `verify`: every table is scanned, and then the suspects of all are judged together."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from streamer.core.errors import ConfigError, DataError, UserError, listing
from streamer.core.patterns import matches
from streamer.ports.log import Log
from streamer.ports.source import Source
from streamer.runtime.polling.tables import Polled
from streamer.runtime.verifying.case import Case
from streamer.runtime.verifying.findings import Findings
from streamer.runtime.verifying.history import ROUNDS
from streamer.runtime.verifying.pairing import Copy, Pairing
from streamer.runtime.verifying.pipeline import Flow, Pipeline
from streamer.runtime.verifying.repairing import Repairer

_CONSUMING_METHODS = ("drain", "flag", "eim")


class Verifier:
    def __init__(
        self, source: Source, copy: Copy, log: Log, pipeline: Pipeline, repairer: Repairer | None
    ) -> None:
        self._pairing = Pairing(source, copy, log)
        self._copy = copy
        self._pipeline = pipeline
        self._repairer = repairer

    async def verify(self, tables: Sequence[Polled], most_keys: int) -> list[Findings]:
        """One table's fault leaves the others to be compared."""
        tables = self._comparable(tables)
        findings = {polled.address: Findings(str(polled)) for polled in tables}
        with ExitStack() as cleanup:
            cases = await self._scan(tables, findings, cleanup)
            if unpaired := [polled for polled in tables if findings[polled.address].error]:
                # A table or a column may be on its way.
                await self._pipeline.catch_up(unpaired, Flow())
                cases += await self._scan(unpaired, findings, cleanup)
            flow = await self._judge(cases)
            if self._repairer:
                await self._repair([case for case in cases if flow.reaches(case.pair)], self._repairer)
            for case in cases:
                case.sum_up(most_keys)
                if not case.findings.is_right:
                    case.findings.notes += self._standstills(case, flow)
        return list(findings.values())

    def _comparable(self, tables: Sequence[Polled]) -> list[Polled]:
        topics = self._copy.settings.topics
        read = [polled for polled in tables if matches(polled.topic, topics)]
        if not read:
            raise ConfigError(
                f"Applier {self._copy.applier!r} reads none of the poller's topics.",
                f"It reads: {listing(topics)}. The poller writes: {listing(one.topic for one in tables)}.",
            )
        for polled in read:
            if polled.settings.message or polled.settings.detect in _CONSUMING_METHODS:
                what = "`message`" if polled.settings.message else f"`detect: {polled.settings.detect}`"
                raise ConfigError(
                    f"With {what}, the events of {polled} make no copy that could be compared.",
                    "To check one of its other tables, name it with --table." if len(read) > 1 else "",
                )
        return read

    async def _scan(
        self, tables: Sequence[Polled], all_findings: dict[str, Findings], cleanup: ExitStack
    ) -> list[Case]:
        """Return the cases that have suspects."""
        await self._pairing.survey()
        cases = []
        for polled in tables:
            findings = all_findings[polled.address] = Findings(str(polled))
            with _noting_faults(findings, is_one_of_many=bool(polled.settings.tables)):
                pair = await self._pairing.pair(polled)
                findings.target = str(pair.table)
                if pair.spares_extras:
                    findings.notes.append(
                        f"Rows that only the target has are left alone: {pair.spares_extras}."
                    )
                case = Case(pair, self._pipeline, findings)
                cleanup.enter_context(closing(case.suspects))
                await case.scan()
                if case.suspects:
                    cases.append(case)
                else:
                    case.suspects.close()
        return cases

    async def _judge(self, cases: Sequence[Case]) -> Flow:
        flow = Flow()
        for _ in range(ROUNDS + 1):
            unjudged = [case for case in cases if not case.findings.error and case.is_open]
            if not unjudged:
                break
            polled = [case.pair.polled for case in unjudged]
            await self._pipeline.catch_up(polled, flow)
            for case in unjudged:
                with _noting_faults(case.findings):
                    await case.look(is_final=not flow.reaches(case.pair))
        return flow

    async def _repair(self, cases: Sequence[Case], repairer: Repairer) -> None:
        """A row that a constraint refuses may be let in once others are mended."""
        is_progressing = True
        while is_progressing:
            is_progressing = False
            for case in cases:
                if not case.findings.error and case.needs_repair:
                    with _noting_faults(case.findings):
                        is_progressing |= bool(await case.repair(repairer))

    def _standstills(self, case: Case, flow: Flow) -> Iterator[str]:
        polled, applier = case.pair.polled, self._copy.applier
        if polled.topic in flow.unpolled:
            yield f"Poller {polled.poller!r} is not polling it, so its latest changes count as differences."
        if flow.is_halted(case.pair.stream):
            yield f"Applier {applier!r} has halted on it. `streamer status` says why."
        elif polled.topic in flow.unapplied:
            yield f"Applier {applier!r} is not running, and has events of it still to apply."
        if self._repairer and not flow.reaches(case.pair):
            yield "It was not repaired, since events that are still to come would collide with the repairs."


@contextmanager
def _noting_faults(findings: Findings, is_one_of_many: bool = False) -> Iterator[None]:
    try:
        yield
    except (UserError, DataError) as error:
        if isinstance(error, ConfigError) and not is_one_of_many:
            raise
        findings.error = str(error)
    except (OSError, sqlite3.OperationalError) as error:  # the ports raise neither
        raise UserError(
            f"A temporary file of the comparison failed: {error}.",
            "Free some space in the temporary folder, or point TMPDIR at another.",
        ) from None
