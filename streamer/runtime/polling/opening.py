"""Taking up one table where its stored position left off, or starting it."""

import logging
from contextlib import aclosing
from dataclasses import dataclass, field

import msgspec

from streamer.core.events import Origin
from streamer.core.position import Basis, Position, basis_changed
from streamer.detection.methods import detector_for
from streamer.detection.pacing import Budget
from streamer.detection.plan import Plan
from streamer.detection.scratch import Scratch
from streamer.detection.stream import Detector, Outlet, Stream
from streamer.ports.log import Log, Shelf
from streamer.ports.source import Source
from streamer.runtime.polling.tables import Polled, stored_positions

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workplace:
    """What the tables of a poller share while it holds its lease."""

    deployment: str
    source: Source
    log: Log
    outlet: Outlet
    scratch: Scratch
    budget: Budget = field(default_factory=Budget)  # for sweeps and other scans
    describing: Budget = field(default_factory=Budget)  # for looks at the catalog


def basis_of(plan: Plan, partitions: int) -> Basis:
    schema, cursor = plan.view.schema, plan.view.cursor
    table = "a query" if plan.relation.query else schema.qualified_name
    return Basis(table, plan.method, cursor.name if cursor else None, schema.key, partitions)


def refuse_other_basis(polled: Polled, basis: Basis, stored: Basis) -> None:
    differences = basis.differences(stored)
    # What `auto` chose for itself, it may choose again.
    is_own_choice = polled.settings.detect == "auto" and not polled.settings.column
    if differences and not (is_own_choice and set(differences) <= {"method", "column"}):
        raise basis_changed(polled.poller, differences)


async def open_table(
    work: Workplace, polled: Polled, plan: Plan, start: str | None = None, by_hand: bool = False
) -> tuple[Stream, Detector]:
    """With `start`, the table starts over from there, whatever was stored."""
    await work.outlet.flush()
    partitions = (await work.outlet.topic(polled.topic)).partitions if polled.has_one_topic else 0
    basis = basis_of(plan, partitions)
    columns = {column.name: column.native for column in plan.view.schema.columns}
    stored = next(
        iter([one async for _, one in stored_positions(work.log, polled.poller, polled.address)]), None
    )
    if stored and start is None:
        refuse_other_basis(polled, basis, stored.basis)

    if stored and stored.basis == basis:
        position = msgspec.structs.replace(stored, columns=columns)
    else:
        start = start or ("beginning" if stored else polled.settings.start)
        position = await _new_position(work, polled, basis, columns, stored)
    origin = Origin(work.deployment, polled.poller, plan.view.schema)
    stream = Stream(polled.address, origin, polled.topic, plan, work.outlet, position, work.budget)
    detector = detector_for(stream, work.scratch)
    await detector.load()
    if start is not None:
        await detector.begin(start, by_hand)
    elif stored and not columns.items() <= stored.columns.items():
        logger.info("columns_changed", extra={"poller": polled.poller, "table": str(polled)})
        await detector.resend()
    return stream, detector


async def _new_position(
    work: Workplace, polled: Polled, basis: Basis, columns: dict[str, str], stored: Position | None
) -> Position:
    """The row memory outlives a change of method, so that deletes from before it are still found."""
    if stored and (stored.basis.table, stored.basis.key) == (basis.table, basis.key):
        return Position(basis, columns, stored.sequence, salt=stored.salt, remembers_all=stored.remembers_all)
    async with aclosing(work.outlet.stored(Shelf.MEMORY, polled.address)) as entries:
        leftovers = {(Shelf.MEMORY, key): None async for key, _ in entries}
    if leftovers:
        await work.outlet.send([], {**leftovers, (Shelf.POSITIONS, polled.address): None})
        await work.outlet.flush()
    return Position(basis, columns, stored.sequence if stored else 0)
