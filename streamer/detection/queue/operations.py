"""A page whose rows each have an op of their own, as changes that keep the rows' order."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from streamer.core.events import Change, Op
from streamer.core.records import Records
from streamer.core.rows import Cells, Rows
from streamer.detection.stream import Stream

Ops = Sequence[Op | None]

_MARKERS: dict[Op, tuple[str, ...]] = {
    "c": ("i", "c", "insert"),
    "u": ("u", "update"),
    "d": ("d", "delete"),
    "r": ("r",),
}
_OP_OF = {marker: op for op, markers in _MARKERS.items() for marker in markers}


def marked(cells: Cells) -> list[Op | None]:
    """None where a marker means no op."""
    ops = {cell: _OP_OF.get(cell.decode().strip('" ').lower()) for cell in set(cells.items)}
    return list(map(ops.__getitem__, cells.items))


@dataclass(frozen=True)
class Page:
    """Rows on their way out. `after` and `before` have the events' columns, masked."""

    ops: Ops  # None for a row that gives no event
    after: Rows
    before: Rows | None = None  # where the old rows are known
    unmarked: Sequence[int] = ()  # the rows whose operation column says nothing that we know
    rekeyed: Collection[int] = ()  # the updates that changed a key. Each is a `d`, then a `c`

    def repeating(self, is_repeat: Callable[[int], bool]) -> "Page":
        """A row that may have been sent before goes as `r`, which is never a conflict."""
        ops: Ops = ["r" if op in ("c", "u") and is_repeat(row) else op for row, op in enumerate(self.ops)]
        return replace(self, ops=ops)

    def changes(self, key: tuple[str, ...], with_deletes: bool) -> tuple[list[Change], Sequence[int]]:
        """Also the row of each event."""
        ops, count = self.ops, len(self.ops)
        if ops[0] in ("r", "c") and ops.count(ops[0]) == count and not self.rekeyed:
            return [Change(ops[0], self.after)], range(count)
        sent: list[int] = []
        rows: dict[Op, list[int]] = defaultdict(list)
        places: dict[Op, list[int]] = defaultdict(list)
        for row, own in enumerate(ops):
            for op in ("d", "c" if own == "u" else own) if row in self.rekeyed else (own,):
                if op and (with_deletes or op != "d"):
                    rows[op].append(row)
                    places[op].append(len(sent))
                    sent.append(row)
        return [self._change(op, rows[op], places[op], key) for op in rows], sent

    def _change(self, op: Op, rows: Sequence[int], places: Sequence[int], key: tuple[str, ...]) -> Change:
        if op == "d":
            return Change(op, None, (self.before or self.after).take(rows), places)
        before = (self.before or self.after.only(key)).take(rows) if op == "u" else None
        return Change(op, self.after.take(rows), before, places)


def page_of(rows: Rows, sent: Sequence[str], operation: str | None, op: Op) -> Page:
    """Of masked rows, which have the op `op` unless a column says otherwise."""
    if operation is None:
        return Page([op] * len(rows), rows.only(sent))
    ops = marked(rows.columns[operation])
    return Page(ops, rows.only(sent), unmarked=[row for row, found in enumerate(ops) if found is None])


def page_of_changes(ops: Ops, after: Rows, before: Rows, key: tuple[str, ...]) -> Page:
    if "u" not in ops:
        return Page(ops, after, before)
    keys = zip(ops, before.only(key).objects(), after.only(key).objects(), strict=True)
    return Page(
        ops,
        after,
        before,
        rekeyed={row for row, (op, was, now) in enumerate(keys) if op == "u" and was != now},
    )


async def prepare(stream: Stream, page: Page) -> tuple[list[Records], list[int]]:
    """The page's records, and the rows that got a dead letter instead."""
    changes, sent = page.changes(stream.view.schema.key, with_deletes=not stream.view.message)
    outgoing = await stream.prepare(changes)
    if page.unmarked:
        reason = "Its `operation` column holds none of I, U and D."
        outgoing.records += await stream.refusal(page.after.take(page.unmarked), reason)
    return outgoing.records, sorted({*page.unmarked, *map(sent.__getitem__, outgoing.refused)})
