"""Where a poller stands in one table. It commits with the events."""

import msgspec

from streamer.core.errors import UserError
from streamer.core.rows import Value
from streamer.core.selection import Mark
from streamer.core.stored import Stored
from streamer.core.window import WindowState


class Basis(msgspec.Struct, frozen=True):
    """What a position was read from. It means nothing on any other."""

    table: str
    method: str
    column: str | None
    key: tuple[str, ...]
    partitions: int

    def differences(self, stored: "Basis") -> dict[str, tuple[object, object]]:
        pairs = {name: (getattr(stored, name), getattr(self, name)) for name in self.__struct_fields__}
        return {name: (was, now) for name, (was, now) in pairs.items() if was != now}


class CursorState(msgspec.Struct, frozen=True, omit_defaults=True):
    window: WindowState = WindowState()
    origin: Mark | None = None  # where the poller was told to start
    wanted: str | None = None  # the same as typed, while no row shows how the column spells its values
    by_hand: bool = False
    sample: Value = None  # how a loosely typed column spells its values
    generation: str | None = None  # of the counter that fills the column
    anchors: bytes = b""  # hashes of the top rows, where their values may be used again


class Position(Stored, frozen=True):
    basis: Basis
    columns: dict[str, str]  # each event column's type
    sequence: int = 0  # of the last event
    dead_letters: int = 0
    deletes: int = 0  # how many events were, so that a chain can count the others
    repeating: bool = False  # rows may have been sent before, so they go as `r`
    salt: int = 0  # of the row memory's hashes. A new one makes every row differ
    remembers_all: bool = False  # the row memory is kept for every row, not only for strays
    cursor: CursorState = CursorState()
    last_run: str | None = None  # of a query with no column
    reloaded: Mark | None = None  # how far a table with triggers has been sent anew, while that goes on


def basis_changed(poller: str, differences: dict[str, tuple[object, object]]) -> UserError:
    def words(value: object) -> str:
        return repr(list(value) if isinstance(value, tuple) else value)

    names = {"partitions": "topic's partition count"}
    changes = [
        f"its {names.get(name, name)} was {words(was)} and is now {words(now)}"
        for name, (was, now) in differences.items()
    ]
    return UserError(
        f"Poller {poller!r} has a stored position, but {', and '.join(changes)}. No rows were read.",
        f"Undo the change, or emit every row anew with `streamer position reset {poller} --to beginning`, "
        "or skip the present rows with `--to latest`.",
    )
