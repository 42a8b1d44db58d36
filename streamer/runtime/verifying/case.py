"""One table's comparison, from the scan to its findings."""

from collections import Counter
from collections.abc import Callable
from contextlib import aclosing

from msgspec.structs import replace

from streamer.core.records import Partition
from streamer.runtime.verifying.findings import Difference, Findings
from streamer.runtime.verifying.history import History
from streamer.runtime.verifying.pairing import Pair
from streamer.runtime.verifying.pipeline import Pipeline
from streamer.runtime.verifying.repairing import Repairer
from streamer.runtime.verifying.scan import scan
from streamer.runtime.verifying.suspects import Suspects


class Case:
    def __init__(self, pair: Pair, pipeline: Pipeline, findings: Findings) -> None:
        self.pair = pair
        self.findings = findings
        self.suspects = Suspects()
        self._pipeline = pipeline
        self._offsets: dict[Partition, int] = {}  # up to which the topic's events have been noted

    @property
    def is_open(self) -> bool:
        return self._has(_is_unjudged)

    @property
    def needs_repair(self) -> bool:
        return self._has(_needs_repair)

    def _has(self, wanted: Callable[[History], bool]) -> bool:
        return next(self.suspects.batches(wanted), None) is not None

    async def scan(self) -> None:
        self._offsets = await self._pipeline.ends(self.pair.polled.topic)
        await self.pair.comparison.learn_spellings()
        self.findings.source_rows, self.findings.target_rows = await scan(self.pair.comparison, self.suspects)

    async def look(self, is_final: bool = False) -> None:
        """At each suspect again. The look is final where the pipeline stands still."""
        comparison = self.pair.comparison
        await self._note_events()
        for batch in self.suspects.batches(_is_unjudged):
            for seen in await comparison.look(batch):
                found, history = comparison.judge(seen), None
                if found and not (found[0] == "extra" and self.pair.spares_extras):
                    history = batch[seen.suspect].seen(*found, *seen.fingerprints())
                self.suspects.note(seen.suspect, history.settled() if history and is_final else history)

    async def _note_events(self) -> None:
        names, identity = self.pair.key, self.pair.comparison.identity
        async with aclosing(self._pipeline.keys_sent(self.pair.polled.topic, self._offsets)) as pages:
            async for page in pages:
                keys = (tuple(map(row.get, names)) for row in page)
                self.suspects.touch((identity(key), key) for key in keys)

    async def repair(self, repairer: Repairer) -> int:
        """Return how many it mended."""
        partitions, mended = await self._pipeline.ends(self.pair.polled.topic), 0
        for batch in self.suspects.batches(_needs_repair):
            left = await repairer.repair(self.pair, partitions, batch)
            mended += len(batch) - len(left)
            for suspect, history in batch.items():
                outcome = replace(history, is_repaired=suspect not in left, refusal=left.get(suspect))
                self.suspects.note(suspect, outcome)
        return mended

    def sum_up(self, most_keys: int) -> None:
        """Rows that still differ are named before those that were repaired."""
        findings, counts = self.findings, Counter[str]()
        named: dict[bool, list[Difference]] = {False: [], True: []}
        for batch in self.suspects.batches(lambda _: True):
            for suspect, one in batch.items():
                if not (one.verdict and one.is_difference):
                    findings.in_flight += 1
                    continue
                counts[one.verdict] += 1
                findings.repaired += one.is_repaired
                if len(named[one.is_repaired]) < most_keys:
                    key = dict(zip(self.pair.key, suspect.source_key, strict=True))
                    difference = Difference(one.verdict, key, one.columns, one.is_repaired, one.refusal)
                    named[one.is_repaired].append(difference)
        findings.missing, findings.extra, findings.changed = (
            counts["missing"],
            counts["extra"],
            counts["changed"],
        )
        findings.differences = [*named[False], *named[True]][:most_keys]


def _is_unjudged(history: History) -> bool:
    return not history.is_difference


def _needs_repair(history: History) -> bool:
    return history.is_difference and not history.is_repaired
