"""A chain under kills, freezes, rivals and a failing log."""

import asyncio

import psutil
import pytest

from streamer.core.errors import UnavailableError
from streamer.runtime.chains import store
from tests.support.chains import ROWS, SOURCES, in_order
from tests.support.waiting import eventually

WAIT = ("chain", "start", "nightly", "--wait")


async def test_a_kill_in_every_phase_keeps_the_order_the_ids_and_the_data_whole(each_chained, postgres):
    chained, project = each_chained, each_chained.project

    async def killed(at, nth=1):
        await project.run_until_killed(*WAIT, at=at, nth=nth)
        return (await chained.place())[1:]

    # Request: sent, but not yet stored as sent.
    assert await killed("phase_ended") == ("DS1", "request")
    # Wait: with half of the data there, and then with all of it but before that is stored.
    await chained.fill("DS1", ROWS // 2)
    assert await killed("not_ready") == ("DS1", "wait")
    await chained.fill("DS1", ROWS // 2)
    await chained.mark_done("DS1")
    assert await killed("phase_ended") == ("DS1", "wait")
    # Read: before the log's commit, after it, and before the target's.
    for stage in ("events_sent", "log_committed", "rows_written"):
        assert await killed(stage) == ("DS1", "read")
    assert await chained.calls() == [("request", "DS1", None)] * 2
    # Process: while its SQL is in the server, and then done but not yet stored as done.
    holder = await postgres.begin()
    await holder.execute("LOCK calls")
    blocked = project.start(*WAIT)
    await eventually(
        lambda: postgres.rows("SELECT FROM pg_locks WHERE NOT granted AND relation = 'calls'::regclass")
    )
    blocked.kill()
    await holder.rollback()
    assert await killed("phase_ended") == ("DS1", "process")

    async def deliver_the_rest_in_pieces():
        for source in SOURCES[1:]:
            await chained.requested(source)
            for _ in range(ROWS):
                await chained.fill(source, 1)
            await chained.mark_done(source)

    await asyncio.gather(chained.do("start", wait=True, or_join=True), deliver_the_rest_in_pieces())
    first = in_order(["DS1"])
    assert await chained.calls() == [first[0], *first, first[1], *in_order(SOURCES[1:])]
    assert [source for source, _ in await chained.ids()] == list(SOURCES)


async def test_one_of_two_replicas_drives_and_the_other_takes_over_from_a_kill(each_chained):
    chained = each_chained
    replicas = [chained.project.start("run") for _ in range(2)]
    await eventually(lambda: any("standing_by" in one.stderr for one in replicas))
    await chained.do("start")
    await chained.deliver("DS1")
    await eventually(chained.place, ("running", "DS2", "wait"))
    [owner] = [one for one in replicas if "phase_started" in one.stderr]

    owner.kill()
    await chained.deliver("DS2")
    await chained.deliver("DS3")
    await eventually(chained.place, ("done", None, None))
    assert await chained.calls() == in_order()


async def test_a_frozen_owner_that_wakes_calls_nothing(chained, monkeypatch):
    monkeypatch.setattr(store, "LAPSE_SECONDS", 3 * store.BEAT_SECONDS)
    chained.configure(["DS1"], ready=None)
    await chained.fill("DS1", ROWS)
    zombie = await chained.project.run_until_frozen(*WAIT, at="phase_started")
    await chained.do("start", wait=True, or_join=True)

    zombie.thaw()
    await zombie.finished()
    assert await chained.calls() == in_order(["DS1"])


async def test_rivals_that_wait_for_one_run_call_each_phase_once(chained):
    await chained.do("start")
    first = asyncio.create_task(chained.do("start", wait=True, or_join=True))
    await chained.requested("DS1")
    rivals = [asyncio.create_task(chained.do("start", wait=True, or_join=True)) for _ in range(3)]
    async with chained.service():
        await asyncio.gather(first, *rivals, chained.deliver_all())
    assert await chained.calls() == in_order()


@pytest.mark.parametrize("is_stored", [False, True])
async def test_a_failed_save_repeats_no_call(chained, monkeypatch, is_stored):
    write, failed = store.Store.write, set()

    async def fail_once_at_each_phase(self, lease, state):
        place = (state.step, state.phase, state.status)
        if state.owner and place not in failed and place != (0, "request", "running"):
            failed.add(place)
            if is_stored:
                await write(self, lease, state)
            await lease.close()
            raise UnavailableError("The reply was lost.")
        await write(self, lease, state)

    monkeypatch.setattr(store.Store, "write", fail_once_at_each_phase)
    chained.configure(["DS1"])
    await asyncio.gather(chained.do("start", wait=True), chained.deliver("DS1"))
    assert (await chained.calls(), len(failed)) == (in_order(["DS1"]), 4)


async def test_a_killed_owners_program_does_not_run_on_beside_its_repeat(chained):
    noted = chained.project.folder / "pid"
    request = {"command": ["sh", "-c", "sleep 170 & echo $! > new; mv new pid; wait"]}
    chained.configure(["DS1"], request=request)
    owner = chained.project.start(*WAIT)
    await eventually(noted.exists)
    pid = int(noted.read_text())

    psutil.Process(owner.pid).kill()
    await eventually(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie")
