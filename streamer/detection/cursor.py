"""`increasing` and `timestamp`: what one poll does, and in which order."""

from contextlib import aclosing
from dataclasses import replace

from streamer.core import clock
from streamer.core.position import CursorState
from streamer.core.probe import Probe
from streamer.core.selection import Mark
from streamer.core.window import Segment
from streamer.detection import anchors
from streamer.detection.compare import Comparer
from streamer.detection.diff import Passes
from streamer.detection.pacing import SHARE_OF_TIME, Pace
from streamer.detection.reader import PART, TAIL_ROWS, Reader
from streamer.detection.scratch import Scratch
from streamer.detection.stream import Progress, Round, Stream

_SMALL_WINDOW = 200  # rows, which cost next to nothing to read again at every poll
_LEAST_SWEEP_GAP = 2.0
_QUICK_READ = 0.01  # seconds. Pacing a re-read that is as quick as this would only delay late rows


class Cursor:
    def __init__(self, stream: Stream, scratch: Scratch) -> None:
        self._stream = stream
        self._plan = plan = stream.plan
        self._comparer = Comparer(stream, scratch)
        self._reader = Reader(stream, self._comparer, {})
        sweep = plan.settings.sweep
        pace = Pace(sweep) if isinstance(sweep, float) else stream.scan_pace("pass", _LEAST_SWEEP_GAP)
        self._sweep = Passes(stream, self._comparer, pace) if plan.sweeps else None
        self._reads = Pace()
        self._rereads = Pace(share=0.25, charged=lambda spent: spent - _QUICK_READ)
        self._whole_rereads = Pace(share=SHARE_OF_TIME)
        self._settling = Pace(least=1.0)
        self._stray_scans = stream.scan_pace("strays", least=1.0)
        self._was_quiet = False
        self._is_first_load = False
        self._load_is_a_pass = False
        self.blocker: str | None = None

    @property
    def window_rows(self) -> int:
        return self._reader.window.rows

    async def load(self) -> None:
        stream = self._stream
        async with aclosing(stream.remembered(PART)) as entries:
            segments = {number: Segment.from_bytes(entry, "The window") async for number, entry in entries}
        self._reader = Reader(stream, self._comparer, segments)
        await self._comparer.memory.load()
        state = stream.position.cursor
        self._is_first_load = state.window.emitted == state.origin and not state.window.gate
        if stream.position.remembers_all != self._plan.sweeps:
            await self._switch_sweep()
        if state.generation not in (None, self._plan.facts.generation):
            await self.begin("beginning")  # the counter has started over, so new rows may be anywhere

    async def _switch_sweep(self) -> None:
        stream = self._stream
        if self._plan.sweeps:  # its first pass cannot tell which rows the cursor has sent
            stream.update(remembers_all=True, repeating=stream.position.sequence > 0)
        else:
            stream.update(remembers_all=False)
            await stream.send(memory=await self._comparer.memory.clear())

    # Starting over

    async def begin(self, start: str, by_hand: bool = False) -> None:
        stream, reader, span = self._stream, self._reader, self._reader.span
        probe = await reader.observe(0)
        if not span.is_known:
            await span.learn_spelling()
        span.follow(probe)
        value = None if start in ("beginning", "now") else start
        origin = None if value is None else Mark((span.typed(value),), before=True)
        self._restart(origin if span.is_known else None)
        reader.update(origin=reader.window.emitted, wanted=None if span.is_known else value, by_hand=by_hand)
        self._load_is_a_pass = start == "beginning" and not self._comparer.memory.rows
        if start != "beginning":
            stream.silent = True
            await self._skip(to_latest=start == "now")
            stream.silent = False
        if start == "now":
            stream.update(repeating=False)
        await reader.send()

    async def resend(self) -> None:
        self._restart(self._stream.position.cursor.origin)
        await self._reader.send()

    def _restart(self, origin: Mark | None) -> None:
        stream, reader = self._stream, self._reader
        reader.window.jump(origin)
        reader.window.gate, reader.window.revisits = None, []
        state = CursorState(
            origin=origin,
            wanted=stream.position.cursor.wanted,
            sample=reader.span.sample,
            generation=self._plan.facts.generation,
        )
        stream.update(cursor=state, salt=stream.position.salt + 1, repeating=stream.position.sequence > 0)
        self._is_first_load = True

    async def _skip(self, to_latest: bool) -> None:
        """Take note of the rows that are not wanted, so that no later read takes them for new."""
        reader, window, span = self._reader, self._reader.window, self._reader.span
        if to_latest and span.is_known:
            top = replace(span.followed(), descending=True, offset=TAIL_ROWS, limit=1)
            window.jump(next(iter(await self._stream.view.marks(top)), None))
            while not await reader.read_new() and window.room:
                pass
            reader.update(origin=window.emitted)
            self._is_first_load = False
        skipped = [reader.between(None, window.emitted)] if self._sweep and window.emitted else []
        for select in filter(None, [*skipped, span.strays() if to_latest else span.empty()]):
            await self._comparer.scan(select, "r", "r", is_all_remembered=False)

    # Polling

    async def poll(self, round: Round) -> Progress:
        reader, stream = self._reader, self._stream
        reader.round = round
        sent = stream.position.sequence
        probe = await reader.observe(round.probe_age)
        commits = stream.commits(probe)
        progress = await self._follow(round, probe, commits)
        self._was_quiet = stream.position.sequence == sent
        self.blocker = self._blocker()
        if progress is Progress.MORE or reader.is_stopping:
            return Progress.MORE
        await stream.flush()  # new rows do not wait for the slower work below
        is_complete = await self._scan_strays(round, commits) and progress is Progress.CAUGHT_UP
        if self._sweep:
            if self._load_is_a_pass and is_complete:
                self._sweep.count_as_passed()
                self._load_is_a_pass = False
            if await self._sweep.advance(round, commits) is Progress.MORE:
                return Progress.MORE
            is_complete = is_complete and self._sweep.has_passed
        if stream.position.repeating and is_complete:
            stream.update(repeating=False)
            await reader.send()
        return progress

    async def _follow(self, round: Round, probe: Probe, commits: str | None) -> Progress:
        reader, window = self._reader, self._reader.window
        is_read_due = self._reads.is_due(commits)
        if is_read_due:
            if not await self._prepare(probe):
                return Progress.CAUGHT_UP
            if self._is_first_load:
                await reader.seek_gate(is_first_load=True)
        await self._settle(round)
        if window.is_gate_open:
            if window.settled == window.emitted:
                await reader.pass_gate()
            self._is_first_load = False
            return Progress.MORE
        if not is_read_due:
            return Progress.CAUGHT_UP
        if self._was_quiet and window.rows <= _SMALL_WINDOW and not await reader.has_unseen():
            window.writers.mark_read()
            self._reads.done(commits)
            return Progress.CAUGHT_UP
        return await self._read(round, commits)

    async def _read(self, round: Round, commits: str | None) -> Progress:
        reader, window = self._reader, self._reader.window
        is_reread = await self._reread(round)
        is_exhausted = await reader.read_new()
        self._is_first_load = self._is_first_load and not window.rows
        if is_exhausted:
            self._reads.done(commits if is_reread else None)
            return Progress.CAUGHT_UP if is_reread or window.room else Progress.BLOCKED
        if window.gate is None and not reader.is_stopping:
            await reader.seek_gate(is_first_load=False)
        return Progress.MORE if window.room or window.is_gate_open else Progress.BLOCKED

    async def _prepare(self, probe: Probe) -> bool:
        """Bring the marks into line with the column as it now is. False while it has no value to follow."""
        reader, span = self._reader, self._reader.span
        if not span.is_known:
            await span.learn_spelling()
            if not span.is_known:
                return False
            reader.update(sample=span.sample)
        span.follow(probe)
        state = self._stream.position.cursor
        if state.wanted is not None:
            reader.window.jump(Mark((span.typed(state.wanted),), before=True))
            reader.update(origin=reader.window.emitted, wanted=None)
        if span.clock and (emitted := reader.window.emitted):
            self._follow_clock_back(probe, emitted)
        if self._has_counter_restarted(probe):
            self._go_back(None)
        if reader.keeps_anchors and state.anchors:
            await self._follow_counter_back(state)
        return True

    def _has_counter_restarted(self, probe: Probe) -> bool:
        """As after TRUNCATE. A mark that a person set may lie ahead of the counter, and is `before`."""
        emitted = self._reader.window.emitted
        if probe.next_value is None or emitted is None or emitted.before:
            return False
        return bool(emitted.cursor >= probe.next_value)

    def _follow_clock_back(self, probe: Probe, emitted: Mark) -> None:
        """When summer time ends or a clock is set back, new rows get stamps that the cursor has passed."""
        reader, span = self._reader, self._reader.span
        lookback = reader.window.rules.lookback
        stamped = span.seconds(emitted.cursor)
        if emitted.before or stamped is None or stamped <= probe.now + lookback + 2:
            return
        assert span.clock
        # We may have been down since the change, and the clock went back by up to an hour before that.
        earliest = min(probe.now - lookback, stamped - 3600)
        self._go_back(Mark((span.clock.value(clock.at(earliest), probe.utc_offset),), before=True))

    async def _follow_counter_back(self, state: CursorState) -> None:
        reader = self._reader
        select = reader.between(None, reader.window.emitted)
        if point := await anchors.rewind_point(self._stream.view, select, state.anchors):
            self._go_back(point[0] or state.origin)
            reader.update(anchors=point[1])
            await reader.send()

    def _go_back(self, mark: Mark | None) -> None:
        self._reader.window.jump(mark)
        self._reader.window.gate = None
        self._stream.update(repeating=True)
        self._is_first_load = True

    async def _settle(self, round: Round) -> None:
        reader, window = self._reader, self._reader.window
        if round.once or window.is_gate_open or not window.room or self._settling.is_due():
            if target := window.settle_target():
                await reader.settle(target)
            if revisit := window.due_revisit():
                await reader.revisit(revisit)
            self._settling.done()

    async def _reread(self, round: Round) -> bool:
        """Look behind `emitted` for rows that committed late. False if that is still owed."""
        reader, window = self._reader, self._reader.window
        if window.settled == window.emitted:
            window.writers.mark_read()
            return True
        is_small = window.rows <= _SMALL_WINDOW
        if not (is_small or round.once or self._rereads.is_due()) or not window.room:
            return False
        # With no list of writers, a late row would otherwise wait for the lookback to pass.
        is_unlisted = self._plan.facts.unfenced is not None or self._plan.facts.shows_pending
        is_whole = is_small or (is_unlisted and self._whole_rereads.is_due())
        with self._rereads.working(), self._whole_rereads.working():
            floor = window.settled if is_whole else window.late_floor()
            is_complete = await reader.reread(floor, window.emitted, remember=True)
        self._rereads.done()
        if is_whole:
            self._whole_rereads.done()
        if is_complete:
            window.writers.mark_read()
        return is_complete

    async def _scan_strays(self, round: Round, commits: str | None) -> bool:
        select = self._reader.span.strays()
        if select is None:
            return True
        if not (round.once or self._stream.position.repeating or self._stray_scans.is_due(commits)):
            return False
        is_counter = self._plan.method == "increasing"
        with self._stray_scans.working():
            await self._comparer.scan(
                select, "c" if is_counter else "r", "r", is_all_remembered=not self._sweep
            )
        self._stray_scans.done(commits)
        return True

    def _blocker(self) -> str | None:
        """The oldest open transaction, once it holds rows in the window for longer than the lookback."""
        window = self._reader.window
        if window.hold:
            row = ", ".join(map("{} {}".format, self._plan.order, window.hold.row.values))
            return f"an open transaction that wrote the row with {row}"
        writers = window.writers
        is_old = writers.probed_at - writers.ended_until > window.rules.lookback
        return writers.oldest if (window.rows or window.revisits) and (is_old or not window.room) else None
