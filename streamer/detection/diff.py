"""`detect: diff`, and the sweep of a cursor: whole passes over a table, at a pace."""

from streamer.core.errors import ConfigError
from streamer.detection.compare import Comparer
from streamer.detection.pacing import Pace
from streamer.detection.scratch import Scratch
from streamer.detection.stream import Progress, Round, Stream


class Passes:
    def __init__(self, stream: Stream, comparer: Comparer, pace: Pace) -> None:
        self._stream = stream
        self._comparer = comparer
        self._pace = pace
        self._commits: str | None = None
        self._begun_for = 0
        self.has_passed = False

    def count_as_passed(self) -> None:
        self.has_passed = True
        self._pace.done()

    async def advance(self, round: Round, commits: str | None) -> Progress:
        if not self._comparer.is_passing:
            is_fresh = self.has_passed and self._begun_for == round.asked
            if is_fresh if round.once else not self._pace.is_due(commits):
                return Progress.CAUGHT_UP
            self._commits, self._begun_for = commits, round.asked
        with self._pace.working():
            if not await self._comparer.step(round):
                return Progress.MORE
        self._pace.done(self._commits)
        self.has_passed = True
        return Progress.CAUGHT_UP if self._begun_for == round.asked else Progress.MORE


class Diff:
    window_rows = 0
    blocker: str | None = None

    def __init__(self, stream: Stream, scratch: Scratch) -> None:
        self._stream = stream
        self._comparer = Comparer(stream, scratch)
        pace = Pace() if stream.plan.settings.every else stream.scan_pace("pass")
        self._passes = Passes(stream, self._comparer, pace)

    async def load(self) -> None:
        await self._comparer.memory.load()

    async def begin(self, start: str, by_hand: bool = False) -> None:
        stream = self._stream
        if start not in ("beginning", "now"):
            raise ConfigError(
                f"{stream.view.schema.qualified_name} is compared whole, so it cannot start at {start!r}.",
                "Start it at `beginning` or `now`, or name a cursor `column`.",
            )
        stream.update(salt=stream.position.salt + 1, remembers_all=True, repeating=start == "beginning")
        if start == "now":
            stream.silent = True
            while not await self._comparer.step():
                pass
            stream.silent = False
        await stream.send()

    async def resend(self) -> None:
        await self.begin("beginning")

    async def poll(self, round: Round) -> Progress:
        stream = self._stream
        progress = await self._passes.advance(round, stream.commits(await stream.probe(round.probe_age)))
        if stream.position.repeating and self._passes.has_passed:
            stream.update(repeating=False)
            await stream.send()
        return progress
