"""Running a program that reads a snapshot."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Generator, Sequence
from itertools import islice

from streamer.core.errors import StreamerError
from streamer.databases.files.format import Snapshot

SNAPSHOT = "/dev/stdin"  # where the program finds it


def output_lines(
    command: Sequence[str],
    snapshot: Snapshot,
    fault: Callable[[int, str], StreamerError],
    harmless: str = "\0",
) -> Generator[bytes, None, None]:
    """`fault` is given the exit status and the complaint of a program that had either.

    Lines that start with `harmless` are no complaint.
    """
    os.lseek(snapshot.content.fileno(), 0, os.SEEK_SET)
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    with (
        tempfile.TemporaryFile() as complaints,
        subprocess.Popen(
            command, stdin=snapshot.content, stdout=subprocess.PIPE, stderr=complaints, env=environment
        ) as program,
    ):
        assert program.stdout
        try:
            for line in program.stdout:
                if line.endswith(b"\n"):  # one that crashes may leave half a line
                    yield line
        except BaseException:
            program.kill()
            raise
        status = program.wait()
        complaints.seek(0)
        told = (line.decode(errors="replace").strip() for line in complaints)
        complaint = "\n".join(islice((line for line in told if line and not line.startswith(harmless)), 5))
    if status or complaint:
        raise fault(status, complaint)
