"""Chains against a real PostgreSQL, mostly in the test's own process."""

import asyncio
import json

import aiohttp
import psutil
import pytest

from streamer import api
from streamer.core.apply.kept import Search, Status
from streamer.core.errors import ConfigError, UserError
from streamer.wiring import Deployment
from tests.servers.base import free_port
from tests.support.chains import ROWS, in_order
from tests.support.receiver import receiving
from tests.support.waiting import eventually

ONE = ["DS1"]


async def halts(chained, complaint, command="start", beside=None, **options):
    with pytest.raises(UserError, match=complaint):
        await asyncio.gather(chained.do(command, wait=True, **options), beside or asyncio.sleep(0))


async def test_steps_follow_one_another_and_a_second_run_counts_only_its_own_rows(each_chained):
    for _ in range(2):
        await asyncio.gather(each_chained.do("start", wait=True), each_chained.deliver_all())
    assert await each_chained.calls() == in_order() + in_order(rows=2 * ROWS)
    assert len(await each_chained.ids()) == 6


async def test_a_table_that_is_emptied_and_refilled_counts_no_deletes(chained):
    chained.configure(ONE, poller={"detect": "diff", "column": None})
    for _ in range(2):
        await chained.database.execute("DELETE FROM ds1")
        await asyncio.gather(chained.do("start", wait=True), chained.deliver("DS1"))
    assert await chained.calls() == in_order(ONE) * 2


async def test_an_error_from_the_source_halts_until_retry(chained):
    chained.configure(ONE, retry={})
    await halts(
        chained, 'reports an error: "extractor down"', beside=chained.deliver("DS1", error="extractor down")
    )
    assert await chained.place() == ("halted", "DS1", "wait")
    with pytest.raises(UserError, match="unfinished run"):
        await chained.do("start", or_join=True)
    with pytest.raises(UserError, match="is halted"):
        await api.run(chained.path, once=True)

    await chained.mark_done("DS1")
    await chained.do("retry", wait=True)
    assert (await chained.calls(), len(await chained.ids())) == (in_order(ONE), 1)


@pytest.mark.parametrize("mend", ["data", "count", "accept"])
async def test_partial_data_is_not_processed(chained, mend):
    chained.configure(ONE)
    await halts(chained, "row_count of 8, but the poller read 6", beside=chained.deliver("DS1", row_count=8))
    await halts(chained, "row_count of 8, but the poller read 6", "retry")
    assert await chained.calls() == in_order(ONE)[:1]

    if mend == "data":
        await chained.fill("DS1", 2)
    elif mend == "count":
        await chained.mark_done("DS1", ROWS)
    await chained.do("retry", wait=True, accept=mend == "accept")
    assert await chained.calls() == in_order(ONE, 8 if mend == "data" else ROWS)


@pytest.mark.parametrize("policy", ["log", "suspend", "stop"])
async def test_a_row_that_is_not_applied_fails_the_step(chained, policy):
    chained.configure(ONE, applier={"data_errors": {"other": policy}})
    await chained.database.execute("ALTER TABLE ds1_copy ADD CONSTRAINT small CHECK (v <> 3)")
    complaint = {"log": "1 open exception", "suspend": "suspended table", "stop": "is stopped"}[policy]
    await halts(chained, complaint, beside=chained.deliver("DS1"))
    await halts(chained, complaint, "retry")

    await chained.database.execute("ALTER TABLE ds1_copy DROP CONSTRAINT small")
    async with Deployment.load(chained.path) as deployment:
        applier = deployment.applier("warehouse")
        await applier.resume(None)
        async for found in applier.exceptions.pages(Search([Status.OPEN])):
            await applier.exceptions.replay(found)
    await chained.do("retry", wait=True)
    assert await chained.calls() == in_order(ONE)


async def test_processing_waits_for_a_parked_row(chained):
    chained.configure(ONE)
    await chained.database.execute(
        "CREATE TABLE parents (v int PRIMARY KEY); INSERT INTO parents SELECT generate_series(1, 5);"
        "ALTER TABLE ds1_copy ADD FOREIGN KEY (v) REFERENCES parents"
    )

    async def supply_the_parent_late():
        await chained.deliver("DS1")
        await eventually(lambda: chained.database.value("SELECT count(*) FROM ds1_copy"), 5)
        await chained.database.execute("INSERT INTO parents VALUES (6)")

    await asyncio.gather(chained.do("start", wait=True), supply_the_parent_late())
    assert await chained.calls() == in_order(ONE)


async def test_a_failing_phase_follows_the_schedule_then_halts_and_finished_ones_stay_finished(chained):
    script = 'echo "$1 $STREAMER_REQUEST $(cat)" >> tries; test -f mended'
    chained.configure(ONE, step={"process": {"command": ["sh", "-c", script, "sh", ":source"]}})
    await halts(chained, "DS1: process. Program sh exited with status 1", beside=chained.deliver("DS1"))
    (chained.project.folder / "mended").touch()
    await chained.do("retry", wait=True)

    [(_, request)] = await chained.ids()
    tries = [line.split(" ", 2) for line in (chained.project.folder / "tries").read_text().splitlines()]
    body = {"chain": "nightly", "phase": "process", "source": "DS1", "request": request}
    assert [(one, two, json.loads(three)) for one, two, three in tries] == [("DS1", request, body)] * 4
    assert await chained.calls() == in_order(ONE)[:1]


async def test_urls_get_the_source_as_text_and_one_key_a_phase(chained):
    async with receiving() as receiver:
        call = {"url": receiver.url + "/load/:source?id=:request", "headers": {"X-Token": "abc"}}
        chained.configure(
            request=call, process=call, ready=None, applier=None, steps=[{"source": "a/../b?c"}]
        )
        receiver.answer = lambda one: 503 if len(receiver.requests) == 1 else 200
        await chained.do("start", wait=True)

    request = receiver.requests[0].json["request"]
    assert [one.key for one in receiver.requests] == [request, request, f"{request}.process"]
    assert {one.path for one in receiver.requests} == {f"/load/a%2F..%2Fb%3Fc?id={request}"}


async def test_an_action_can_be_a_steps_applier(chained):
    async with receiving() as receiver:
        applier = {"connection": None, "tables": None, "url": receiver.url}
        chained.configure(ONE, applier=applier, step={"process": {"url": receiver.url}})
        await asyncio.gather(chained.do("start", wait=True), chained.deliver("DS1"))
    assert [one.json.get("op", "process") for one in receiver.requests] == ["c"] * ROWS + ["process"]


async def test_a_phase_that_outlasts_its_timeout_halts(chained):
    chained.configure(ONE, timeout="300ms", request=None)
    await halts(chained, r"DS1: wait\. The phase did not end within its `timeout` of 0\.3 s")


async def test_status_forgets_a_halt_that_was_cancelled(chained):
    chained.configure(ONE, request=None, ready="SELECT 'no' AS error")

    async def state():
        return (await chained.project.run("status", "--json")).json["tasks"][-1]["state"]

    await chained.project.run("chain", "start", "nightly", "--wait", status=1)
    assert await state() == "stopped"
    await chained.do("cancel")
    assert await state() == "not running"


async def test_a_run_whose_step_has_left_the_config_halts(chained):
    await chained.do("start")
    chained.configure(["DS2"])
    with pytest.raises(UserError, match="the config has changed"):
        await api.run(chained.path, once=True)
    assert await chained.calls() == []


async def test_cancel_ends_a_program_in_another_process_before_the_next_run_begins(each_chained):
    folder = each_chained.project.folder
    script = "if test -f pid; then ! kill -0 $(cat pid); else echo $$ > new; mv new pid; exec sleep 170; fi"
    each_chained.configure(
        request={"command": ["sh", "-c", script]},
        ready=None,
        applier=None,
        retry={"max": 0},
        steps=[{"source": "s"}],
    )

    async def cancel_and_start_anew():
        await eventually((folder / "pid").exists)
        await each_chained.do("cancel")
        await each_chained.do("start", wait=True)

    first, second = await asyncio.gather(
        each_chained.do("start", wait=True), cancel_and_start_anew(), return_exceptions=True
    )
    assert (str(first), second) == ("Run 1 of chain 'nightly' was cancelled.", None)
    assert not psutil.pid_exists(int((folder / "pid").read_text()))


async def test_a_schedule_starts_runs_but_none_while_one_is_unfinished(chained):
    chained.configure(ONE, every="* * * * * *", ready="SELECT 1 FROM requests WHERE done", applier=None)
    async with chained.service():
        await chained.requested("DS1")
        began = await chained.database.value("SELECT now()")
        await eventually(lambda: chained.database.value("SELECT now() > $1::timestamptz + '1.5 s'", began))
        assert len(await chained.ids()) == 1
        await chained.mark_done("DS1")
        await eventually(lambda: chained.database.value("SELECT count(*) > 1 FROM requests"))
    assert (await chained.calls())[:3] == [*in_order(ONE, 0), ("request", "DS1", None)]


async def test_the_commands_drive_a_chain_that_runs_elsewhere(each_chained):
    chained, project, port = each_chained, each_chained.project, free_port()
    chained.configure(http=port)

    async def on_the_page():
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}/status.json") as response:
            return {
                task["name"]: (task["state"], task["activity"]) for task in (await response.json())["tasks"]
            }

    async def the_chain_on_the_page():
        return (await on_the_page())["nightly"]

    async with chained.service():
        await project.run("chain", "start", "nightly")
        await chained.deliver("DS1")
        await eventually(the_chain_on_the_page, ("running", "step 2 of 3, DS2: wait"))
        assert (await on_the_page())["ds1"] == ("in a chain", None)
        assert "step 2 of 3, DS2: wait" in (await project.run("status")).stdout

        await chained.deliver("DS2", error="no")
        await eventually(the_chain_on_the_page, ("stopped", "halted at step 2 of 3, DS2: wait"))
        facts = (await project.run("chain", "status", "nightly", "--json")).json
        assert [step["state"] for step in facts["steps"]] == ["done", "halted", "not started"]
        assert facts["request"] == dict(await chained.ids())["DS2"]

        await chained.mark_done("DS2")
        waiting = project.start("chain", "retry", "nightly", "--wait")
        await chained.deliver("DS3")
        assert "run 1: done" in (await waiting.finished()).stdout
        assert "phase_started" not in waiting.stderr
    assert await chained.calls() == in_order()


async def test_check_tries_ready_and_calls_nothing(chained):
    assert {finding.level for finding in await chained.do("check")} == {"ok"}
    chained.configure(ONE, ready="SELECT nothing FROM requests", request={"command": "./absent"})
    errors = [finding.text for finding in await chained.do("check") if finding.level == "error"]
    assert "./absent" in errors[0] and "nothing" in errors[1]
    assert await chained.calls() == []


async def test_an_applier_that_does_not_read_the_steps_topic_is_refused(chained):
    chained.configure(ONE, applier={"topics": ["other"]}, ready=None)
    with pytest.raises(ConfigError, match="does not read"):
        await chained.do("check")
    await halts(chained, "does not read")
    assert await chained.calls() == in_order(ONE)[:1]


@pytest.mark.parametrize(
    ("chains", "complaint"),
    [
        ({"a": {"steps": [{"source": "s", "poller": "q"}]}}, "not under `pollers`"),
        ({name: {"steps": [{"source": "s", "poller": "p"}]} for name in "ab"}, "also read by chain"),
        ({"a": {"steps": [{"source": "s"}]}}, "nothing to do"),
        (
            {"a": {"applier": "hook", "steps": [{"source": "s", "process": "SELECT 1"}]}},
            "needs a `connection`",
        ),
    ],
)
def test_chains_that_cannot_work_are_refused(project, chains, complaint):
    project.configure(
        connections={"c": "sqlite:///c.db"},
        pollers={"p": {"connection": "c", "table": "t"}},
        appliers={"hook": {"topics": "p", "command": "true"}},
        chains=chains,
    )
    with pytest.raises(ConfigError, match=complaint):
        Deployment.load(project.folder / "streamer.yaml")
