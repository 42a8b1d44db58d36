"""Random writers, commits, rollbacks, polls and crashes against the real cursor, on a tiny window."""

import asyncio
import json
import os
from collections import Counter
from functools import partial
from random import Random
from types import SimpleNamespace

import pytest

from streamer.config.pollers import PollerSettings
from streamer.core.window import Rules
from streamer.core.writers import Writers
from streamer.detection import cursor, pacing, reader, view
from streamer.detection.plan import make_plan
from streamer.detection.scratch import Scratch
from streamer.detection.stream import Progress, Round
from streamer.ports.log import Shelf
from streamer.runtime.polling.opening import Workplace, open_table
from streamer.runtime.polling.tables import Polled
from tests.support.simulation import NAMES, TABLE, Crash, ModelLog, PendingWorld, World

SEEDS = range(int(os.environ.get("MODEL_SEEDS", 25)))
CASES = {
    "increasing": ({"detect": "increasing", "column": "id"}, 1),
    "timestamp": ({"detect": "timestamp", "column": "stamp"}, 1),
    "coarse clock": ({"detect": "timestamp", "column": "stamp"}, 60),
    "with a sweep": ({"detect": "timestamp", "column": "stamp", "sweep": "20s"}, 1),
}


class Play:
    def __init__(self, monkeypatch, case, seed, world):
        settings, tick = CASES[case]
        self.settings = PollerSettings.model_validate(
            {"connection": "c", "table": "t", "lookback": 2, **settings}
        )
        self.world = world(Random(seed), tick, updates=settings["detect"] == "timestamp")
        self.log = ModelLog(self.world)
        self.may_repeat = False
        self.largest_window = 0
        self._detector = None
        self._scratch = Scratch()
        self._patch(monkeypatch)

    def _patch(self, monkeypatch):
        monkeypatch.setattr(reader, "time", self.world)
        monkeypatch.setattr(pacing, "time", self.world)
        monkeypatch.setattr(reader, "Rules", partial(Rules, most_rows=30, small_tick=4))
        monkeypatch.setattr(reader, "TAIL_ROWS", 5)
        monkeypatch.setattr(cursor, "_SMALL_WINDOW", 3)
        monkeypatch.setattr(view, "STATEMENT_ROWS", 7)
        revisit = reader.Reader.revisit

        async def noting(*arguments):
            self.may_repeat = True
            await revisit(*arguments)

        monkeypatch.setattr(reader.Reader, "revisit", noting)

    async def poll(self, once=False):
        try:
            if self._detector is None:
                shelves = SimpleNamespace(entries=self.log.stored)
                work = Workplace("d", self.world, shelves, self.log, self._scratch)
                plan = await make_plan(self.world, TABLE, self.settings)
                _, self._detector = await open_table(work, Polled("p", None, self.settings, "p", "p//"), plan)
            progress = await self._detector.poll(Round(once, 0, asyncio.Event()))
            await self.log.flush()
        except Crash:
            self._detector = None
            return Progress.MORE
        self.largest_window = max(self.largest_window, self._detector.window_rows)
        return progress

    async def run(self):
        world = self.world
        while world.is_lively:
            for _ in range(world.random.choice([1] * 12 + [40])):  # at times the poller is away for long
                world.move()
            await self.poll()
        for writer in list(world.open):
            world.end(writer)
        for _ in range(4):
            world.now += 1000  # a stamp on the hour may be that of an hourly clock
            while await self.poll(once=True) is not Progress.CAUGHT_UP:
                world.now += 1
        await self._scratch.close()

    def lost(self):
        latest = {row["id"]: row for row in self.sent()}
        rows = ({name: row[name] for name in NAMES} for row in self.world.committed.values())
        return [row for row in rows if latest.get(row["id"]) != row]

    def sent(self):
        return [json.loads(value)["after"] for value in self.log.values]


async def played(monkeypatch, case, seed, world=World):
    with monkeypatch.context() as patch:
        play = Play(patch, case, seed, world)
        await play.run()
    return play


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("world", [World, PendingWorld])
async def test_no_row_is_lost_and_only_a_revisit_repeats_one(monkeypatch, case, world):
    exact = 0
    for seed in SEEDS:
        play = await played(monkeypatch, case, seed, world)

        repeats = [
            value for value, times in Counter(row["value"] for row in play.sent()).items() if times > 1
        ]
        sequences = [json.loads(value)["source"]["sequence"] for value in play.log.values]
        assert play.lost() == [], seed
        assert repeats == [] or (play.may_repeat and case != "with a sweep"), seed
        assert sequences == list(range(1, len(sequences) + 1)), seed
        assert play.largest_window <= 30 + 6, seed
        exact += not play.may_repeat
    assert exact >= 3


async def test_an_outgrown_tick_is_read_again_only_once_its_uncommitted_rows_are_in(monkeypatch):
    assert (await played(monkeypatch, "coarse clock", 91, PendingWorld)).lost() == []


async def test_what_has_settled_is_removed_from_the_log(monkeypatch):
    play = await played(monkeypatch, "increasing", 1)

    assert len(play.sent()) > 100
    assert play.log.entries_of(Shelf.MEMORY) == []


async def test_the_model_catches_a_window_that_ignores_open_transactions(monkeypatch):
    monkeypatch.setattr(Writers, "ended_until", property(lambda writers: writers.probed_at))
    plays = [await played(monkeypatch, "increasing", seed) for seed in range(5)]

    assert any(play.lost() for play in plays)
