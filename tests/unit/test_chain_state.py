"""The state machine of a chain."""

import uuid
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from streamer.core.chain import ChainState, Phase, Sent, Status, Step, StepError, announced_rows
from streamer.core.errors import UserError
from streamer.core.schedule import parse_schedule

SAMPLE = Path(__file__).parents[1] / "samples" / "chain_1.json"
RUN_ID = "00000000-0000-4000-8000-000000000001"
STEPS = [Step(f"DS{number}", tuple(Phase)) for number in (1, 2, 3)]

plans = st.lists(st.sets(st.sampled_from(Phase), min_size=1), min_size=1, max_size=4).map(
    lambda steps: [Step("same", tuple(phase for phase in Phase if phase in its)) for its in steps]
)


def stored(state):
    return ChainState.from_bytes(state.to_bytes(), "It")


@given(plans, st.lists(st.sampled_from(["crash", "halt", "end"]), max_size=30))
def test_every_phase_ends_once_and_in_order_with_one_id_a_step(steps, fates):
    state, ended, ids = ChainState().started("c", steps, RUN_ID, 0), [], set()
    while state.status is Status.RUNNING:
        ids.add((state.step, state.request))
        fate = fates.pop() if fates else "end"
        if fate == "halt":
            state = stored(state.halted("no")).retried("c")
        elif fate == "end":
            ended.append((state.step, state.phase))
            state = state.advanced(steps, 1)
        state = stored(state)

    assert ended == [(index, phase) for index, step in enumerate(steps) for phase in step.phases]
    assert len(ids) == len({request for _, request in ids}) == len(steps)
    assert (state.status, state.last_done) == (Status.DONE, 1)
    assert (0, state.started("c", steps, str(uuid.uuid4()), 2).request) not in ids


@pytest.mark.parametrize("status", Status)
def test_each_command_fits_only_some_states(status):
    state = replace(ChainState().started("c", STEPS, RUN_ID, 0), status=status)
    commands = {
        lambda: state.started("c", STEPS, RUN_ID, 0): {Status.NEW, Status.DONE, Status.CANCELLED},
        lambda: state.retried("c"): {Status.HALTED},
        lambda: state.cancelled("c", 0): {Status.RUNNING, Status.HALTED},
    }
    for command, fitting in commands.items():
        if status in fitting:
            assert command().status is not status
        else:
            with pytest.raises(UserError):
                command()


@pytest.mark.parametrize(
    ("every", "started", "ended", "since", "due"),
    [
        ("0 * * * *", None, None, 10, 3600),
        ("0 * * * *", 0, 5, 0, 3600),
        ("0 * * * *", 0, 7300, 0, 10_800),  # two times fell during the run
        ("0 * * * *", 0, 5, 3630, 3600),  # between two processes
        ("0 * * * *", 0, 5, 5000, 7200),  # while nothing ran
        ("10m", None, None, 10, 10),
        ("10m", 0, 5, 300, 600),  # a restart postpones nothing
        ("10m", 0, 700, 0, 1200),
    ],
)
def test_the_next_start(every, started, ended, since, due):
    assert ChainState(started_at=started, ended_at=ended).next_start(parse_schedule(every), since) == due


@pytest.mark.parametrize(
    ("row", "count"),
    [
        ({"x": 1}, None),
        ({"ROW_COUNT": "7.00", "Error": None}, 7),
        ({"row_count": 0}, 0),
        ({"row_count": None}, None),
    ],
)
def test_what_ready_announces(row, count):
    assert announced_rows(row) == count


@pytest.mark.parametrize(
    "row", [{"error": ""}, {"ERROR": 0}, {"row_count": -1}, {"row_count": 1.5}, {"row_count": "x"}]
)
def test_what_ready_may_not_return(row):
    with pytest.raises(StepError):
        announced_rows(row)


def test_rows_that_were_not_sent_fail_the_step_until_they_are_accepted():
    state = ChainState(Status.RUNNING, phase=Phase.READ, sent_before=Sent(5, 1))
    state.require_all_rows(Sent(9, 1))
    with pytest.raises(StepError, match="dead-letter"):
        state.halted("").retried("c").require_all_rows(Sent(9, 2))
    accepted = state.halted("").retried("c", accept=True)
    accepted.require_all_rows(Sent(9, 2))
    assert not accepted.advanced(STEPS, 0).advanced(STEPS, 0).is_accepted


def test_the_stored_sample_opens_and_a_newer_one_is_refused():
    state = ChainState.from_bytes(SAMPLE.read_bytes(), "It").retried("c")
    assert (state.source, state.phase, state.sent_before, state.owner.pid) == ("DS2", "wait", Sent(4, 0), 7)
    assert state.request == "8d4035dc-2470-5da4-8dfe-3942ac4f1762"
    with pytest.raises(UserError, match="format version 2"):
        ChainState.from_bytes(SAMPLE.read_bytes().replace(b'"format":1', b'"format":2'), "It")
