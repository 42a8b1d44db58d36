"""A folder with a streamer.yaml, in which tests run the real command line."""

import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import psutil
from ruamel.yaml import YAML

from tests.servers.base import TiedProcess
from tests.support.database import unique_name
from tests.support.waiting import PATIENCE_SECONDS, eventually

SIGNAL_AT_STAGE = Path(__file__).with_name("signal_at_stage.py")


class Command:
    """A running or finished process. Its output goes to files, so it never blocks on a full pipe."""

    def __init__(self, command, folder, environment=None):
        self._output = Path(tempfile.mkdtemp(prefix=".output-", dir=folder))
        with (self._output / "out").open("wb") as stdout, (self._output / "err").open("wb") as stderr:
            self.process = TiedProcess(
                command, cwd=folder, env=os.environ | (environment or {}), stdout=stdout, stderr=stderr
            )
        self.pid = self.process.pid

    def __repr__(self):
        return (
            f"<{self.process.args[2:]}: status {self.status}>\n{self.stdout[-2000:]}\n{self.stderr[-4000:]}"
        )

    @property
    def status(self):
        """None while it runs."""
        return self.process.poll()

    @property
    def stdout(self):
        return (self._output / "out").read_text(errors="replace")

    @property
    def stderr(self):
        return (self._output / "err").read_text(errors="replace")

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)

    async def finished(self, status=0, timeout=PATIENCE_SECONDS):
        """Wait for its end, and expect this exit status (None: any) and no traceback."""
        await eventually(self._has_ended, timeout=timeout)
        self.kill()
        assert status in (None, self.status), self
        assert "Traceback (most recent call last)" not in self.stderr, self
        return self

    async def stop(self, status=0):
        self.process.terminate()
        return await self.finished(status)

    async def prints(self, text):
        await eventually(lambda: text in self.output or self.status is not None)
        assert text in self.output, self

    async def frozen(self):
        process = psutil.Process(self.pid)
        await eventually(lambda: self.status is not None or process.status() == psutil.STATUS_STOPPED)
        assert self.status is None, self
        return self

    def kill(self):
        self.process.end()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def _has_ended(self):
        assert self.status is not None, self
        return True


class Project:
    """On the embedded log, or on the broker at `kafka`, whose topics need `name` to keep tests apart."""

    def __init__(self, folder, kafka=None):
        self.folder = folder
        self.kafka = kafka
        self.name = unique_name()
        self.environment = {}
        self.commands = []
        folder.mkdir(exist_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for command in self.commands:
            command.kill()

    def configure(self, **config):
        """Write streamer.yaml, with this project's name and log added."""
        if self.kafka:
            config["kafka"] = {"bootstrap": self.kafka, **config.get("kafka", {})}
        # Through JSON, so that a dict used twice becomes no YAML anchor.
        YAML().dump(json.loads(json.dumps({"name": self.name, **config})), self.folder / "streamer.yaml")

    def start(self, *arguments):
        return self.start_program(sys.executable, "-m", "streamer", *arguments)

    def start_program(self, *command):
        self.commands.append(Command(command, self.folder, self.environment))
        return self.commands[-1]

    async def run(self, *arguments, status=0):
        return await self.start(*arguments).finished(status)

    async def tail(self, topic):
        """Every event in the topic, with None for a tombstone."""
        printed = await self.run("tail", topic, "--once")
        return [json.loads(line) for line in printed.stdout.split("\n") if line]

    def start_until(self, how, *arguments, at, nth=1):
        """Start a command that sends itself the signal `how` when it logs the stage `at` for the nth time."""
        return self.start_program(sys.executable, "-P", SIGNAL_AT_STAGE, how.name, at, nth, *arguments)

    async def run_until_killed(self, *arguments, at, nth=1):
        return await self.start_until(signal.SIGKILL, *arguments, at=at, nth=nth).finished(-signal.SIGKILL)

    async def run_until_frozen(self, *arguments, at, nth=1):
        return await self.start_until(signal.SIGSTOP, *arguments, at=at, nth=nth).frozen()
