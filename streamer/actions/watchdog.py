"""Ends a program when we are killed, since it would otherwise run beside its own repeat."""

import asyncio
import shutil

# It reads the process group at work, or an empty line for none, until our end of the pipe closes.
_SCRIPT = 'while read -r line; do group=$line; done; test -z "$group" || kill -s KILL -- "-$group"'


class Watchdog:
    """Without `sh`, as on Windows, it does nothing."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> None:
        if (self._process is None or self._process.returncode is not None) and (shell := shutil.which("sh")):
            quiet = asyncio.subprocess.DEVNULL
            self._process = await asyncio.create_subprocess_exec(
                *(shell, "-c", _SCRIPT),
                stdin=asyncio.subprocess.PIPE,
                stdout=quiet,
                stderr=quiet,
                env={},
                start_new_session=True,
            )

    def watch(self, group: int | None) -> None:
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(f"{group or ''}\n".encode())

    async def close(self) -> None:
        process, self._process = self._process, None
        if process and process.stdin:
            process.stdin.close()
            await process.wait()
