"""A file that a test saves again and again, and a poller on it."""

import os
import time

from tests.support.polling import Polling


class PolledFile(Polling):
    def __init__(self, folder, name, **settings):
        self.path = folder / name
        super().__init__(
            folder, self.path.as_uri(), **{"table": self.path.stem, "settle": "50ms", **settings}
        )

    def save(self, content, encoding="utf-8"):
        """As if some time ago, so that no test waits for the file to settle."""
        self.path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        os.utime(self.path, (time.time() - 60,) * 2)
        return self

    async def rows(self):
        return [event["after"] for event in await self.once() if event]
