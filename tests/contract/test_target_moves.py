"""An update that changes the key concerns two keys, also while it is parked or logged."""

import pytest

from streamer.core.apply.kept import Status
from tests.support.applying import Applying, c, d, event, r, u

TABLES = """
CREATE TABLE parents (id integer PRIMARY KEY);
CREATE TABLE items (id integer PRIMARY KEY, n integer, up integer, FOREIGN KEY (up) REFERENCES parents (id));
INSERT INTO items VALUES (2, 0, NULL)
"""
MENDING = {"insert_exists": "update", "update_missing": "insert"}


def move(old, new, n, up=None):
    return event("u", {"id": new, "n": n, "up": up}, before={"id": old})


def whole(make, id, n):
    return make(id, n=n, up=None)


STUCK = move(2, 20, 1, up=7)  # until that parent exists
# The events that follow it, and the rows that the source ends with.
SEQUELS = {
    "insert": ([whole(c, 2, 5)], [(2, 5, None), (20, 1, 7)]),
    "read": ([whole(r, 2, 5)], [(2, 5, None), (20, 1, 7)]),
    "update": ([whole(c, 2, 5), u(2, n=6)], [(2, 6, None), (20, 1, 7)]),
    "delete": ([whole(c, 2, 5), d(2)], [(20, 1, 7)]),
    "new key written": ([whole(u, 20, 5)], [(20, 5, None)]),
    "new key deleted": ([d(20)], []),
    "both keys": ([whole(c, 2, 5), u(20, n=6)], [(2, 5, None), (20, 6, 7)]),
    "onwards": ([move(20, 30, 5), whole(c, 20, 6)], [(20, 6, None), (30, 5, None)]),
    "back": ([move(20, 2, 5)], [(2, 5, None)]),
    "into its place": (
        [whole(c, 3, 4), move(3, 2, 5), whole(c, 3, 6)],
        [(2, 5, None), (3, 6, None), (20, 1, 7)],
    ),
}


@pytest.fixture
async def applying(tmp_path, target):
    await target.execute(TABLES)
    return Applying(tmp_path, target)


@pytest.mark.parametrize("sequel", SEQUELS)
async def test_both_keys_wait_behind_a_parked_move(applying, sequel):
    later, rows = SEQUELS[sequel]
    await applying.once(STUCK, *later[:-1])
    await applying.once(later[-1])
    await applying.once(c(7, "parents"))
    assert (await applying.rows(), await applying.kept(), await applying.kept([Status.PARKED])) == (
        rows,
        [],
        [],
    )


@pytest.mark.parametrize("sequel", SEQUELS)
async def test_a_replayed_move_does_what_later_changes_have_left_of_it(applying, sequel):
    later, rows = SEQUELS[sequel]
    applying.settings |= {"constraint_wait": "0s", "conflicts": MENDING}
    await applying.once(STUCK, *later[:-1])
    await applying.once(later[-1])
    await applying.replay()  # in vain, which must not make it forget
    await applying.once(c(7, "parents"))
    await applying.replay()
    assert (await applying.rows(), await applying.kept([Status.OPEN])) == (rows, [])


async def test_a_move_is_superseded_once_both_its_keys_are(applying):
    applying.settings["constraint_wait"] = "0s"
    await applying.once(STUCK, d(2))
    assert await applying.exceptions() == [(0, "data_error", "open")]
    await applying.once(whole(r, 20, 5))
    assert await applying.exceptions() == [(0, "data_error", "superseded")]


async def test_a_move_with_a_refused_value_leaves_a_newer_row_alone(applying):
    await applying.once(move(2, 20, _nested(101)), whole(r, 2, 5), r(20, n=6))
    assert await applying.replay() == ["replayed"]
    assert await applying.rows() == [(2, 5, None), (20, 6, None)]


def _nested(depth):
    return [_nested(depth - 1)] if depth else 0
