"""An applier's exceptions, for a person to read, replay and discard."""

from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import replace
from itertools import groupby

from streamer.core.apply.kept import Kept, Search, Status, reread, still_due
from streamer.core.records import Partition
from streamer.ports.target import Target
from streamer.runtime.applying.posting import Outcome, Posting
from streamer.runtime.applying.routing import Router
from streamer.runtime.applying.transactions import reading, writing
from streamer.runtime.applying.watchlist import Watchlist

_AT_ONCE = 500


class Exceptions:
    def __init__(self, applier: str, target: Target, router: Callable[[], Router]) -> None:
        self._applier = applier
        self._target = target
        self._router = router

    async def pages(self, search: Search) -> AsyncGenerator[list[Kept], None]:
        """In flat memory, oldest first."""
        if not await self._target.open(create=False):
            return
        search = replace(search, limit=_AT_ONCE)
        while found := await self._find(search):
            yield found
            search = replace(search, after_id=found[-1].id)

    async def discard(self, exceptions: Sequence[Kept]) -> None:
        async with writing(self._target, self._applier) as transaction:
            await transaction.revise([replace(one, status=Status.DISCARDED) for one in exceptions])

    async def replay(self, exceptions: Sequence[Kept]) -> list[Kept]:
        """Apply open exceptions under today's policies, and return them as they stand afterwards."""
        router = self._router()
        ordered = sorted(exceptions, key=lambda one: one.partition)
        for partition, its in groupby(ordered, lambda one: one.partition):
            ids = [one.id for one in its]
            while ids:
                ids = await self._replay(router, partition, Search([Status.OPEN], ids=ids))
        everything = [status for status in Status if status is not Status.PARKED]
        return await self._find(Search(everything, ids=[one.id for one in exceptions], with_events=False))

    async def _replay(self, router: Router, partition: Partition, search: Search) -> list[int]:
        """Return the ids still to do: all, if a running applier has overtaken some of them meanwhile."""
        kept = await self._find(search)
        if not kept:
            return []
        page, stretches = reread(kept)
        batch = await router.batch(page, [still_due(stretch, kept) for stretch in stretches])
        async with writing(self._target, self._applier) as transaction:
            await transaction.lock(partition)
            if await transaction.find(search) != kept:
                return list(search.ids)
            batch, watchlist = batch.for_replay(), Watchlist(partition.topic)
            outcome = await Posting(transaction, partition, batch, watchlist, lambda *_: False, kept).post({})
            tried = kept[: outcome.cut.place] if outcome.cut else kept
            await transaction.revise([_revised(one, place, outcome) for place, one in enumerate(tried)])
        if outcome.cut and outcome.cut.failure:
            raise outcome.cut.failure
        first_left = kept[len(tried)].id if outcome.cut else kept[-1].id + 1
        return [number for number in search.ids if number >= first_left]

    async def _find(self, search: Search) -> list[Kept]:
        async with reading(self._target, self._applier) as transaction:
            return await transaction.find(search)


def _revised(exception: Kept, place: int, outcome: Outcome) -> Kept:
    if not outcome.reached(exception.stream, place):
        return replace(exception, message=str(outcome.obstacles[exception.stream].error))
    again = outcome.kept.get(place)
    if again is None:
        return replace(exception, status=Status.DISCARDED if place in outcome.ignored else Status.REPLAYED)
    overwritten = tuple(sorted({*exception.overwritten, *again.overwritten}))
    half = exception.superseded_half or again.superseded_half
    return replace(again, id=exception.id, overwritten=overwritten, superseded_half=half)
