"""Rows that stay where they are. The row memory lets each be sent only when it is new or has changed."""

from contextlib import aclosing
from dataclasses import replace

from streamer.detection.memory import RowMemory
from streamer.detection.queue.operations import page_of, prepare
from streamer.detection.queue.plan import Conditions, QueuePlan
from streamer.detection.scratch import Scratch
from streamer.detection.stream import Round, Stream


class Leaver:
    def __init__(self, stream: Stream, scratch: Scratch, queue: QueuePlan, conditions: Conditions) -> None:
        view = stream.view
        self._stream = stream
        self._memory = RowMemory(stream, scratch)
        self._operation = queue.operation
        columns = tuple(dict.fromkeys([*view.columns, *filter(None, [queue.operation])]))
        self._select = replace(view.select(*conditions, order=queue.order), columns=columns)

    async def load(self) -> None:
        await self._memory.load()

    async def compare(self, round: Round | None = None) -> bool:
        """One pass. False if it was cut short."""
        stream, view, memory = self._stream, self._stream.view, self._memory
        await memory.start_pass()
        # An `order_by` column may hold NULLs, which paging would skip.
        is_stepwise = self._select.order == view.relation.schema.key
        async with aclosing(view.pages(self._select, indexed=is_stepwise)) as pages:
            async for rows in pages:
                compared = await memory.compare(rows, in_pass=True)
                if fresh := sorted([*compared.new, *compared.changed]):
                    page = page_of(rows.take(fresh), view.schema.names, self._operation, "r")
                    if stream.position.repeating:
                        page = page.repeating(lambda row: True)
                    records, _ = await prepare(stream, page)
                    await stream.send(memory=await memory.remember(compared), records=records)
                if round and round.stopping.is_set():
                    return False
        await memory.forget_unmet()  # so that a row is sent if it comes to match again
        return True
