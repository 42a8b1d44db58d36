"""Writes the source's rows to the target by the applier's own path, while the applier waits."""

from collections.abc import Collection, Mapping, Sequence

from streamer.core.apply.batch import Batch
from streamer.core.apply.decode import Page, PageDecoder, Source
from streamer.core.events import Change, Envelope, Origin
from streamer.core.records import Partition
from streamer.core.rows import Rows
from streamer.runtime.applying.posting import Outcome, Posting
from streamer.runtime.applying.routing import Router
from streamer.runtime.applying.transactions import writing
from streamer.runtime.applying.watchlist import Watchlist
from streamer.runtime.verifying.comparison import Sighting, Suspect
from streamer.runtime.verifying.history import History
from streamer.runtime.verifying.pairing import Copy, Pair

_MOVED = "It changed during the repair."
_NOT_KEPT = "The target does not keep the values as they are written."


class Repairer:
    def __init__(self, deployment: str, copy: Copy, router: Router) -> None:
        """`router` needs a connection of its own, since it is used while a transaction is open."""
        self._deployment = deployment
        self._copy = copy
        self._router = router
        self._routed: set[str] = set()

    async def repair(
        self, pair: Pair, partitions: Collection[Partition], differences: Mapping[Suspect, History]
    ) -> dict[Suspect, str]:
        """Return those that still differ, each with the reason."""
        comparison, topic = pair.comparison, pair.polled.topic
        if pair.stream not in self._routed:
            # A table's first batch may write to the ledger, which would wait for our own lock.
            await self._batch(pair, _in_writing_order(await comparison.look(differences)))
            self._routed.add(pair.stream)
        async with writing(self._copy.target, self._copy.applier) as transaction:
            for partition in sorted(partitions):
                await transaction.lock(partition)
            # No event is applied from here on, so any that is newer than this look lands after ours.
            judged = [(one, comparison.judge(one)) for one in await comparison.look(differences)]
            left = {one.suspect: _MOVED for one, found in judged if found}
            due = _in_writing_order(
                [one for one, found in judged if found and found[0] == differences[one.suspect].verdict]
            )
            batch = await self._batch(pair, due)
            posting = Posting(transaction, Partition(topic, 0), batch, Watchlist(topic), lambda *_: False)
            refusals = _refusals(await posting.post({}), len(due))
        afterwards = await comparison.look([one.suspect for one in due])
        for place, (before, after) in enumerate(zip(due, afterwards, strict=True)):
            if not comparison.judge(after) or (place not in refusals and after.source != before.source):
                del left[before.suspect]
            else:
                left[before.suspect] = refusals.get(place, _NOT_KEPT)
        return left

    async def _batch(self, pair: Pair, due: Sequence[Sighting]) -> Batch:
        names = [column.name for column in pair.comparison.source.columns]
        changes = (
            Change("d", None, Rows.of(names, [one.target[0] for one in due if not one.source])),
            Change("r", Rows.of(names, [one.source[0] for one in due if one.source])),
        )
        envelope = Envelope(Origin(self._deployment, pair.polled.poller, pair.sent))
        values = [value for change in changes for value in envelope.encode(change, 0, 0).values]
        page = Page(pair.polled.topic, range(len(due)), [None] * len(due), values, None)
        return (await self._router.batch(page, PageDecoder(Source()).decode(page))).for_replay()


def _in_writing_order(seen: Sequence[Sighting]) -> list[Sighting]:
    """Deletes come first, since one may free a unique value."""
    return sorted((one for one in seen if one.source or one.target), key=lambda one: bool(one.source))


def _refusals(outcome: Outcome, count: int) -> dict[int, str]:
    refusals = {place: kept.message for place, kept in outcome.kept.items()}
    for obstacle in outcome.obstacles.values():
        refusals |= dict.fromkeys(range(obstacle.place, count), str(obstacle.error))
    return refusals
