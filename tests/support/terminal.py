"""The command line on a pseudo-terminal, where it asks questions and shows progress."""

import os
import sys
from contextlib import suppress

from tests.servers.base import TiedProcess
from tests.support.waiting import eventually


class Terminal:
    def __init__(self, folder, *arguments):
        self._ours, its = os.openpty()
        os.set_blocking(self._ours, False)
        self._printed = b""
        command = [sys.executable, "-m", "streamer", *arguments]
        self.process = TiedProcess(command, cwd=folder, stdin=its, stdout=its, stderr=its)
        os.close(its)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.end()
        os.close(self._ours)

    @property
    def printed(self):
        with suppress(OSError):  # nothing more for now, or for good
            while more := os.read(self._ours, 65_536):
                self._printed += more
        return self._printed.decode(errors="replace")

    async def shows(self, text):
        def is_shown():
            assert text in self.printed
            return True

        await eventually(is_shown)

    async def answer(self, question, line):
        await self.shows(question)
        os.write(self._ours, f"{line}\n".encode())

    async def finished(self):
        await eventually(lambda: self.printed and self.process.poll() is not None)
        assert self.process.returncode == 0, self.printed
