"""When a file has changed, and when its writer has probably finished."""

import asyncio
import math
import os
import shutil
import stat
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple

from streamer.core.errors import UnavailableError, UserError
from streamer.databases.files.format import Format, Snapshot, half_saved

_QUIET = 0.25  # seconds without a change before any read. It also outlasts a tick of the file's clock
_LOOK_EVERY = 0.05
_BLOCK = 1 << 20
_LINE_ENDS = (b"\n", b"\r", b"\n\0", b"\r\0", b"\n\0\0\0")


class _Version(NamedTuple):
    inode: int
    size: int
    modified: int
    changed: int


class Watch:
    """Calls must not overlap."""

    def __init__(self, path: Path, format: Format, settle: float) -> None:
        self._path = path
        self._format = format
        self._settle = settle
        self._seen: _Version | None = None
        self._looked_at = self._changed_at = -math.inf
        self._copied: _Version | None = None
        self._snapshot: Snapshot | None = None
        self._is_final = False

    async def snapshot(self, final: bool = False) -> Snapshot:
        """The file as it now is. A `final` one has stood for so long that what it lacks was deleted."""
        patience = time.monotonic() + self._settle + _QUIET
        while True:
            is_late = time.monotonic() > patience
            try:
                if snapshot := await asyncio.to_thread(self._look, final, is_late):
                    return snapshot
            except OSError as error:
                if is_late or self._seen is None:
                    raise self._unreadable(error) from None
            if is_late:
                held = ", so the rows that it lacks do not yet count as deleted" if final else ""
                raise UnavailableError(
                    f"{self._path} is still being written{held}.", "It is read again later."
                )
            await asyncio.sleep(_LOOK_EVERY)

    def _look(self, final: bool, is_late: bool) -> Snapshot | None:
        version = self._version()
        known = self._snapshot if version == self._copied else None
        if known and not known.is_growing and (self._is_final or not final):
            return known
        is_at_rest = self._is_at_rest(final)
        if not is_at_rest and (final or not (known or (is_late and self._format.has_lines))):
            return None
        if known is None or (known.is_growing and is_at_rest):
            known = self._copy(version, is_growing=not is_at_rest)
        self._is_final = final and known is not None
        return known

    def _version(self) -> _Version:
        found = self._path.stat()
        if not stat.S_ISREG(found.st_mode):
            raise UserError(
                f"{self._path} is not a file.", "Name one text file, workbook or Access database."
            )
        if found.st_size > self._format.most_bytes:
            raise UserError(
                f"{self._path} is larger than the limit of {self._format.most_bytes >> 20:,} MiB.",
                "Split it, or load it into a database.",
            )
        version = _Version(found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        now = time.monotonic()
        if version != self._seen:
            # A file server's clock may be wrong, but the change came between our last look and this one.
            self._changed_at = min(now, max(self._looked_at, now - (time.time() - found.st_mtime)))
        self._seen, self._looked_at = version, now
        return version

    def _is_at_rest(self, final: bool) -> bool:
        age = time.monotonic() - self._changed_at
        if age < min(_QUIET, self._settle):
            return False
        if age < self._settle and (final or self._ends_in_mid_line()):
            return False
        # Office keeps workbooks and databases open for as long as somebody looks at them.
        return not (self._format.has_lines and _is_open_for_writing(self._path))

    def _ends_in_mid_line(self) -> bool:
        if not self._format.has_lines:
            return False
        with self._path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 4))
            return not file.read().endswith(_LINE_ENDS)

    def _copy(self, version: _Version, is_growing: bool) -> Snapshot | None:
        """None if the file changed meanwhile, other than by growing."""
        if not version.size:
            raise half_saved(str(self._path), "is empty")
        with ExitStack() as cleanup:
            content = cleanup.enter_context(tempfile.TemporaryFile())
            with self._path.open("rb") as file:
                shutil.copyfileobj(file, content, _BLOCK)
            content.flush()
            if self._version() != version and not (is_growing and self._starts_with(content)):
                return None
            cleanup.pop_all()
        number = self._snapshot.number + 1 if self._snapshot else 1
        self.close()
        self._snapshot, self._copied = Snapshot(self._path.name, content, number, is_growing), version
        return self._snapshot

    def _starts_with(self, content: IO[bytes]) -> bool:
        content.seek(0)
        with self._path.open("rb") as file:
            return all(block == file.read(len(block)) for block in iter(lambda: content.read(_BLOCK), b""))

    def _unreadable(self, error: OSError) -> UnavailableError:
        if isinstance(error, FileNotFoundError):
            return UnavailableError(
                f"There is no file at {self._path}.",
                "Start an absolute path with file:/// and one beside the config with file://./.",
            )
        return UnavailableError(f"Cannot copy {self._path} to {tempfile.gettempdir()}: {error.strerror}.")

    def close(self) -> None:
        if self._snapshot:
            self._snapshot.content.close()
        self._copied = None


def _is_open_for_writing(path: Path) -> bool:
    """As far as Linux shows: by a process of this user on this machine."""
    wanted = str(path.resolve())
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError), os.scandir(folder / "fd") as links:
            for link in links:
                with suppress(OSError):
                    if (
                        str(Path(link).readlink()) == wanted
                        and link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
                    ):
                        return True
    return False
