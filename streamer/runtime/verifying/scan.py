"""Finds the rows that only one side has, in one unordered pass over each and in flat memory.

Each row's hash is added for the source and subtracted for the target, so equal rows cancel whatever their
order. Hashes and keys also go to a temporary file. Only if something is left over is that read, to sum them
again by bucket and pick out the rows of the uneven buckets.
"""

import asyncio
import marshal
import tempfile
from array import array
from collections.abc import Iterator
from contextlib import aclosing
from typing import IO

from streamer.runtime.verifying.comparison import Comparison, Side
from streamer.runtime.verifying.suspects import SOURCE, TARGET, Suspects
from streamer.runtime.waiting import background

_BUCKET_MASK = (1 << 16) - 1


async def scan(comparison: Comparison, suspects: Suspects) -> tuple[int, int]:
    """Fill `suspects`, and return the row counts of the source and the target."""
    left_over = 0

    async def tally(side: Side, sign: int) -> int:
        nonlocal left_over
        count = 0
        async with aclosing(side.read(())) as pages:
            async for page in pages:
                hashes, keys = comparison.digest(side, page)
                left_over += sign * sum(hashes)
                marshal.dump((sign, array("q", hashes).tobytes(), b"\n".join(keys)), spill)
                count += len(page)
        return count

    with tempfile.TemporaryFile() as spill:
        async with (
            background(tally(comparison.source, SOURCE)) as source,
            background(tally(comparison.target, TARGET)) as target,
        ):
            counts = await asyncio.gather(source, target)
        if left_over:
            suspects.add_unmatched(_rows_in_uneven_buckets(spill), comparison.identity)
    return counts[0], counts[1]


def _rows_in_uneven_buckets(spill: IO[bytes]) -> Iterator[tuple[int, int, bytes]]:
    buckets = [0] * (_BUCKET_MASK + 1)
    for sign, hashes, _ in _pages(spill):
        for value in hashes:
            buckets[value & _BUCKET_MASK] += sign * value
    for sign, hashes, keys in _pages(spill):
        rows = zip(hashes, keys.split(b"\n"), strict=True)
        yield from [(sign, value, key) for value, key in rows if buckets[value & _BUCKET_MASK]]


def _pages(spill: IO[bytes]) -> Iterator[tuple[int, "array[int]", bytes]]:
    end = spill.seek(0, 2)
    spill.seek(0)
    while spill.tell() < end:
        sign, hashes, keys = marshal.load(spill)
        yield sign, array("q", hashes), keys
