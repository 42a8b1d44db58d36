"""What only a SQLite target has to meet."""

import pytest

from streamer.core.errors import UserError
from tests.support.applying import Applying, c


async def test_a_tables_own_replace_clause_deletes_no_other_row(tmp_path, sqlite):
    await sqlite.execute("CREATE TABLE items (id INTEGER PRIMARY KEY, email UNIQUE ON CONFLICT REPLACE)")
    applying = Applying(tmp_path, sqlite, constraint_wait="0s")
    await applying.once(c(2, email="x"), c(44, email="x"))
    assert (await applying.rows(), await applying.exceptions()) == ([(2, "x")], [(1, "data_error", "open")])


async def test_a_deferred_foreign_key_blames_one_event(tmp_path, sqlite):
    await sqlite.execute(
        "CREATE TABLE items (id INTEGER PRIMARY KEY, up REFERENCES items DEFERRABLE INITIALLY DEFERRED)"
    )
    applying = Applying(tmp_path, sqlite, constraint_wait="0s")
    await applying.once(c(1), c(2, up=9), c(3, up=1))
    assert await applying.exceptions() == [(1, "data_error", "open")]


async def test_a_trigger_that_rolls_back_stops_the_applier_with_nothing_lost(tmp_path, sqlite):
    await sqlite.execute(
        "CREATE TABLE items (id INTEGER PRIMARY KEY);"
        "CREATE TRIGGER veto BEFORE INSERT ON items WHEN NEW.id = 2 BEGIN SELECT RAISE(ROLLBACK, 'no'); END"
    )
    applying = Applying(tmp_path, sqlite)
    with pytest.raises(UserError, match=r"RAISE\(ABORT\)"):
        await applying.once(c(1), c(2), c(3))
    await sqlite.execute("DROP TRIGGER veto")
    await applying.once()
    assert await applying.rows() == [(1,), (2,), (3,)]
