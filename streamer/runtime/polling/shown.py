"""A stored position in a person's terms."""

from datetime import timedelta
from typing import Any

from streamer.core import clock
from streamer.core.position import Position
from streamer.core.rows import Value


def shown(position: Position) -> dict[str, Any]:
    basis, cursor = position.basis, position.cursor
    mark = cursor.window.emitted
    if position.last_run or cursor.wanted:
        last, upcoming = None, position.last_run or cursor.wanted
    elif mark and mark.before:
        last, upcoming = None, mark.cursor
    else:
        last = mark and mark.cursor
        upcoming = _successor(last)
    return {
        "table": basis.table,
        "detect": basis.method,
        "column": basis.column,
        "last_value": last,
        "next_expected": upcoming,
        "set_by_hand": cursor.by_hand,
        "events": position.sequence - position.dead_letters,
        "dead_letters": position.dead_letters,
    }


def _successor(value: Value) -> Value:
    """For a value with no next one, such as a date that more rows may get, the value itself."""
    if (moment := clock.parse_time(value)) and (spelling := clock.clock_like(value)):
        return spelling.value(moment + timedelta(microseconds=1), 0)
    return value + 1 if isinstance(value, int) else value
