"""The applier's pure rules, as tables of cases."""

import random

import pytest

from streamer.config.appliers import ApplierSettings
from streamer.core.apply.decode import MOST_EVENT_BYTES, Page, PageDecoder, Source
from streamer.core.apply.policy import Fault
from streamer.core.apply.search import Spacing, Strides
from streamer.core.apply.shape import is_wider
from streamer.core.schema import Column, Kind
from streamer.runtime.applying.policies import policy_of, table_settings


def policy(**settings):
    applier = ApplierSettings.model_validate({"connection": "c", "topics": ["t"], **settings})
    return policy_of(table_settings(applier, "t", "public", "orders"))


MENDING = {"conflicts": {"insert_exists": "update", "update_missing": "insert", "escalate": {"after": 3}}}
STRICT = {"data_errors": {"truncation": "ignore", "escalate": {"after": 2}}}
OWN = {"conflicts": {"insert_exists": "stop", "delete_missing": "log"}}


@pytest.mark.parametrize(
    ("settings", "fault", "tally", "action"),
    [
        ({}, "insert_exists", {"conflicts": 10**6}, "log"),
        ({}, "update_missing", {}, "log"),
        ({}, "delete_missing", {}, "ignore"),
        ({}, "truncation", {}, "log"),
        ({}, "data_error", {"data_errors": 10**6}, "log"),
        ({}, "table_error", {}, "suspend"),
        (MENDING, "insert_exists", {"conflicts": 1}, "update"),
        (MENDING, "update_missing", {"data_errors": 9}, "insert"),
        (MENDING, "insert_exists", {"conflicts": 2}, "log"),
        (MENDING, "delete_missing", {"conflicts": 7}, "log"),
        (STRICT, "data_error", {}, "log"),
        (STRICT, "data_error", {"data_errors": 1}, "suspend"),
        (STRICT, "truncation", {"data_errors": 9}, "ignore"),
        ({"tables": {"public.orders": OWN}}, "insert_exists", {}, "stop"),
        ({"tables": {"ORDERS": OWN}}, "delete_missing", {}, "log"),
        ({"tables": {"t": OWN}, "conflicts": {"update_missing": "insert"}}, "update_missing", {}, "insert"),
        ({"tables": {"other": OWN}}, "insert_exists", {}, "log"),
    ],
)
def test_the_action_for_a_fault(settings, fault, tally, action):
    assert policy(**settings).action_for(Fault(fault), tally) == action


@pytest.mark.parametrize(
    ("settings", "failures", "earlier", "action"),
    [
        ({}, 3, 100, None),
        ({}, 4, 0, "suspend"),
        ({"retries": 0, "action": "stop"}, 1, 0, "stop"),
        ({"escalate": {"after": 5}}, 1, 3, None),
        ({"escalate": {"after": 5}}, 1, 4, "stop"),
    ],
)
def test_what_follows_a_table_error(settings, failures, earlier, action):
    assert policy(table_errors=settings).after_table_error(failures, {"table_errors": earlier}) == action


def test_a_replay_never_halts():
    replaying = policy(conflicts=OWN["conflicts"], **STRICT).for_replay()
    assert {replaying.action_for(fault, {"data_errors": 9}) for fault in Fault} == {"log", "ignore"}


@pytest.mark.parametrize("hint", ["none", "right", "wrong"])
@pytest.mark.parametrize("share", [0, 0.002, 0.1, 1])
def test_the_search_finds_just_the_bad_rows_in_order_with_bounded_work(hint, share):
    chance, rows = random.Random(1), range(5000)
    bad = {row for row in rows if chance.random() < share}
    strides, done, refused, tries = Strides(len(rows), Spacing()), [], set(), 0
    while chunk := rows[strides.next()]:
        tries += 1
        first = next((index for index, row in enumerate(chunk) if row in bad), None)
        if first is not None and len(chunk) > 1:
            strides.failed({"none": None, "right": first, "wrong": chance.randrange(len(chunk))}[hint])
            continue
        done += chunk
        refused.update(() if first is None else chunk)
        strides.passed(first is not None)
    assert (done, refused) == (list(rows), bad)
    assert tries <= 1 + min(len(bad) * (7 if hint == "right" else 30), len(rows) + 30)


@pytest.mark.parametrize(
    ("new", "old", "expected"),
    [
        ((Kind.TEXT, None, None), (Kind.TEXT, 5, None), True),
        ((Kind.TEXT, 4, None), (Kind.TEXT, 5, None), False),
        ((Kind.INTEGER, 64, None), (Kind.INTEGER, 32, None), True),
        ((Kind.DECIMAL, 19, 0), (Kind.INTEGER, 32, None), True),
        ((Kind.DECIMAL, 8, 3), (Kind.DECIMAL, 7, 1), False),
        ((Kind.FLOAT, 64, None), (Kind.INTEGER, 64, None), False),
        ((Kind.TEXT, None, None), (Kind.BYTES, None, None), False),
    ],
)
def test_a_type_is_wider_only_if_it_holds_every_old_value(new, old, expected):
    columns = (Column("c", kind, "", size=size, scale=scale) for kind, size, scale in (new, old))
    assert is_wider(*columns) is expected


def test_an_event_past_the_size_limit_is_refused_alone():
    small = b'{"op":"c","after":{"id":1}}'
    page = Page("t", [0, 1], [None, None], [small + b" " * MOST_EVENT_BYTES, small], None)
    [stretch] = PageDecoder(Source()).decode(page)
    assert [event.op for event in stretch.events] == ["refused", "c"]
    assert "limit is 16,777,216" in stretch.events[0].reason
