"""Walking a shelf that lies in SQLite, a few entries at a time."""

from collections.abc import AsyncGenerator, Awaitable, Callable

# Given a key, the first few entries from that key on, in order.
Step = Callable[[str], Awaitable[list[tuple[str, bytes]]]]

# Values stay under 512 KiB, so this bounds memory.
ENTRIES_AT_ONCE = 32


async def entries_under(prefix: str, step: Step, start: str = "") -> AsyncGenerator[tuple[str, bytes], None]:
    start = max(prefix, start)
    while True:
        found = await step(start)
        for key, value in found:
            if not key.startswith(prefix):
                return
            yield key, value
        if len(found) < ENTRIES_AT_ONCE:
            return
        start = found[-1][0] + "\0"
