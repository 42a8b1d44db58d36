"""One attempt at writing changes to a table, in as few statements as the table allows."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from streamer.core.apply import plan
from streamer.core.apply.bind import MOVE, Change
from streamer.core.apply.decode import DELETES
from streamer.core.apply.plan import Miss, Step
from streamer.core.apply.policy import Fault
from streamer.core.apply.table import Strictness, TargetTable, Verb
from streamer.core.errors import DataError
from streamer.ports.target import Transaction

# A round that takes a smaller share of what is left is not worth another pass over the rest.
_LEAST_ROUND = 1 / 8


class OutOfOrderError(DataError):
    """Together, these changes might not end as they would one by one. A single one never raises it."""

    def __init__(self) -> None:
        super().__init__("The changes must be written in smaller groups.")


class Attempt:
    """After an error, some of the changes may have been written, and the caller must undo them."""

    def __init__(self, transaction: Transaction, table: TargetTable, mended: Collection[Fault]) -> None:
        self._transaction = transaction
        self._table = table
        self._mended = mended
        self.suspect: Change | None = None  # the likely cause of a DataError

    async def write(self, changes: Sequence[Change]) -> list[Miss]:
        """Return the conflicts, in no order."""
        misses: list[Miss] = []
        while changes:
            firsts, changes = plan.first_round(self._table, changes)
            missed = await self._steps(plan.in_any_order(firsts), is_ordered=False)
            misses += missed
            if firsts and changes and self._table.strictness is Strictness.PLAIN:
                folded = plan.fold(self._table, changes, plan.present_after(firsts, missed), self._mended)
                if folded:
                    await self._write_folded(changes, folded.steps)
                    return misses + folded.misses
            if len(firsts) < len(changes) * _LEAST_ROUND:
                return misses + await self._steps(plan.in_log_order(self._table, changes), is_ordered=True)
        return misses

    async def _write_folded(self, changes: Sequence[Change], steps: list[Step]) -> None:
        """A version that is never written must still be one that the table would have taken."""
        alike = defaultdict(list)
        for change in changes:
            if change.op not in DELETES:
                alike[change.names].append(change)
        for group in alike.values():
            await self._transaction.write(self._table, Step(group).write(Verb.VET))
        for step in steps:
            if await self._transaction.write(self._table, step.write(step.method(self._table).verb)):
                raise OutOfOrderError  # somebody else has written to that key meanwhile

    async def _steps(self, steps: list[Step], is_ordered: bool) -> list[Miss]:
        return [miss for step in steps for miss in await self._step(step, is_ordered)]

    async def _step(self, step: Step, is_ordered: bool) -> list[Miss]:
        verb, conflict, remedy = step.method(self._table)
        try:
            indexes = await self._transaction.write(self._table, step.write(verb))
        except DataError as error:
            self.suspect = None if error.suspect is None else step.changes[error.suspect]
            raise
        missed = [step.changes[index] for index in indexes]
        is_mended = conflict is None or conflict in self._mended
        if missed and remedy and is_mended:
            again = Step(missed, step.one_by_one)
            if is_ordered and not _may_follow(again, step):
                raise OutOfOrderError
            if await self._transaction.write(self._table, again.write(remedy)):
                # The row that the insert met has just been deleted by somebody else.
                await self._transaction.write(self._table, again.write(Verb.UPSERT))
        return [Miss(change, conflict, is_mended=is_mended) for change in missed] if conflict else []


def _may_follow(remedy: Step, step: Step) -> bool:
    """Whether mending the missed changes afterwards is the same as mending each in its turn."""
    count = len(remedy.changes)
    is_tail = step.changes[-count] is remedy.changes[0]
    return is_tail and (count == 1 or not (remedy.repeats_a_key() or remedy.changes[0].op == MOVE))
