"""What all throwaway servers share: a folder, a port, and a process that cannot outlive ours."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

HOST = "127.0.0.1"
START_SECONDS = 150
REPOSITORY = Path(__file__).parents[2]
_given_ports = set()


class NotInstalledError(Exception):
    """A program that a server needs is not on this machine."""


def program(name, *folders):
    search = os.pathsep.join([*map(str, folders), os.environ.get("PATH", ""), "/usr/sbin"])
    if found := shutil.which(name, path=search):
        return found
    raise NotInstalledError(f"{name} is not installed. `make system-packages` installs it.")


def free_port():
    """Never the same one twice: the system may offer a port again until its server has started."""
    while True:
        with socket.create_server((HOST, 0)) as listener:
            port = listener.getsockname()[1]
        if port not in _given_ports:
            _given_ports.add(port)
            return port


def accepts_connections(port):
    with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
        return True
    return False


class TiedProcess(subprocess.Popen):
    """A process that ends with ours, even if ours is killed: a shell waits for our pipe to close."""

    def __init__(self, command, kill_signal=signal.SIGKILL, **options):
        options.setdefault("stdin", subprocess.DEVNULL)
        super().__init__([str(part) for part in command], start_new_session=True, **options)
        self._kill_signal = kill_signal
        self._guard = subprocess.Popen(
            ["sh", "-c", f"read _; kill -s {kill_signal.name.removeprefix('SIG')} {self.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def end(self, how=None):
        self.send_signal(how or self._kill_signal)
        self.send_signal(signal.SIGCONT)
        self.wait(START_SECONDS)
        self._guard.kill()
        self._guard.communicate()


class Server(ABC):
    """`with` creates, starts and finally removes it. It keeps its port and data across restarts."""

    stop_signal = signal.SIGTERM
    kill_signal = signal.SIGKILL
    refuses_root = False

    def __init__(self):
        self.port = free_port()
        self.folder = None
        self.process = None

    @abstractmethod
    def create(self):
        """Fill `self.folder` with what the first start needs."""

    @abstractmethod
    def command(self): ...

    def is_ready(self):
        return accepts_connections(self.port)

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"streamer-{type(self).__name__.lower()}-"))
        try:
            if self._user:
                shutil.chown(self.folder, self._user)
            self.create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        with (self.folder / "server.log").open("ab") as log:
            self.process = TiedProcess(
                self.command(), self.kill_signal, stdout=log, stderr=log, cwd=self.folder, user=self._user
            )
        deadline = time.monotonic() + START_SECONDS
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log[-4000:]}")
            time.sleep(0.05)

    def stop(self):
        self._end(self.stop_signal)

    def kill(self):
        self._end(self.kill_signal)

    def restart(self, crash=False):
        self._end(self.kill_signal if crash else self.stop_signal)
        self.start()

    @property
    def log(self):
        return (self.folder / "server.log").read_text(errors="replace")

    def run(self, *command):
        """Run one of the server's own tools, as the server's user."""
        done = subprocess.run(
            [str(part) for part in command], cwd=self.folder, user=self._user, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def _end(self, how):
        if self.process:
            self.process.end(how)
            self.process = None

    @property
    def _user(self):
        return "nobody" if self.refuses_root and os.geteuid() == 0 else None
