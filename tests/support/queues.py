"""What the tests of queues share."""

import logging
from contextlib import contextmanager

from streamer.databases.registry import open_source
from streamer.ports.log import Topic
from streamer.runtime.polling.capturing import carry_out, scripts
from tests.support.logs import closing, read_all


class CrashError(Exception):
    pass


@contextmanager
def crashing(at, nth=1):
    """The poller in this process dies as it logs the stage `at` for the nth time."""

    class Crash(logging.Handler):
        left = nth

        def emit(self, record):
            if record.msg == at:
                self.left -= 1
                if self.left == 0:
                    raise CrashError

    logger, handler = logging.getLogger("streamer"), Crash()
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    except CrashError:
        pass
    else:
        raise AssertionError(f"the poller never reached {at}")
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


async def crash(polling, at, nth=1):
    with crashing(at, nth):
        await polling.once()


def after_the_read(monkeypatch, action):
    """Await `action()` once, when a poller has read rows but has not yet sent them."""
    from streamer.detection.queue.taking import Taker

    read, actions = Taker._read, [action]

    async def reading(*arguments):
        found = await read(*arguments)
        if actions and found[0]:
            await actions.pop()()
        return found

    monkeypatch.setattr(Taker, "_read", reading)


async def install(polling, url=None, removing=False):
    async with polling.poller() as poller, closing(open_source(url or polling.url, polling.folder)) as source:
        await carry_out(source, await scripts(source, await poller.tables(), removing))


async def records(polling, topic):
    """Each record of a topic as its key, value and headers."""
    async with polling._log() as log:
        pages = await read_all(log, topic)
    return [
        (key, value, dict(page.headers[index]) if page.headers else {})
        for page in pages
        for index, (key, value) in enumerate(zip(page.keys, page.values, strict=True))
    ]


async def ids_in(database, table="jobs", where="true"):
    return await database.column(f"SELECT id FROM {table} WHERE {where} ORDER BY id")


def numbers(stop):
    """A relation `n(i)` of 1 to `stop`, to start a SELECT with. MySQL limits the depth of recursion."""
    return (
        "WITH RECURSIVE d(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM d WHERE i < 99), "
        f"n(i) AS (SELECT a.i * 100 + b.i + 1 FROM d a, d b WHERE a.i * 100 + b.i < {stop} ORDER BY 1)"
    )


def limit_records(monkeypatch):
    """The embedded log takes far larger records than a broker does. Return a text that is now too long."""
    monkeypatch.setattr("streamer.logs.embedded.log._TOPIC", Topic(1, 1000))
    return "x" * 1000
