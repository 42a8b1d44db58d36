import asyncio
import inspect
import time

PATIENCE_SECONDS = 60
_ANY_TRUE_VALUE = object()


async def eventually(probe, equals=_ANY_TRUE_VALUE, *, ignoring=(), timeout=PATIENCE_SECONDS):
    """Call `probe`, plain or async, until it gives a true value (or `equals`), and return that value.

    A failed assertion inside it, or an exception of the types in `ignoring`, means "not yet".
    """
    deadline = time.monotonic() + timeout
    pause = 0.01
    while True:
        try:
            value = probe()
            if inspect.isawaitable(value):
                value = await value
            if equals is _ANY_TRUE_VALUE:
                assert value
            else:
                assert value == equals
            return value
        except (AssertionError, *ignoring):
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.25)
