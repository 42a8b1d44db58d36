"""Finds the rows that only one side has, in one unordered pass over each and in flat memory.

Each row's hash is added to a bucket for the source and taken from it for the target, so equal rows cancel
whatever their order. Hashes and keys also go to a temporary file, which is read only for buckets left uneven.
"""

import asyncio
import marshal
import tempfile
from collections.abc import Iterator
from contextlib import aclosing
from typing import IO

from streamer.runtime.verifying.comparison import Comparison, Side
from streamer.runtime.verifying.suspects import SOURCE, TARGET, Suspects

_BUCKET_MASK = (1 << 16) - 1


async def scan(comparison: Comparison, suspects: Suspects) -> tuple[int, int]:
    """Fill `suspects`, and return the row counts of the source and the target."""
    sums = {sign: [0] * (_BUCKET_MASK + 1) for sign in (SOURCE, TARGET)}

    async def tally(side: Side, sign: int) -> int:
        buckets, count = sums[sign], 0
        async with aclosing(side.read(())) as pages:
            async for page in pages:
                hashes, keys = comparison.digest(side, page)
                for value in hashes:
                    buckets[value & _BUCKET_MASK] += value
                marshal.dump(marshal.dumps((sign, hashes, b"\n".join(keys)), 2), spill)
                count += len(page)
        return count

    with tempfile.TemporaryFile() as spill:
        tallies = [
            asyncio.create_task(tally(comparison.source, SOURCE)),
            asyncio.create_task(tally(comparison.target, TARGET)),
        ]
        try:
            source_rows, target_rows = await asyncio.gather(*tallies)
        finally:
            for task in tallies:
                task.cancel()
        uneven = [ours != theirs for ours, theirs in zip(sums[SOURCE], sums[TARGET], strict=True)]
        if any(uneven):
            suspects.add_unmatched(_rows_in(uneven, spill), comparison.identity)
    return source_rows, target_rows


def _rows_in(buckets: list[bool], spill: IO[bytes]) -> Iterator[tuple[int, int, bytes]]:
    end = spill.tell()
    spill.seek(0)
    while spill.tell() < end:
        sign, hashes, keys = marshal.loads(marshal.load(spill))
        rows = zip(hashes, keys.split(b"\n"), strict=True)
        yield from [(sign, value, key) for value, key in rows if buckets[value & _BUCKET_MASK]]
