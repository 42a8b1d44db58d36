"""mq-bridge: a Rust engine behind a Python package. It goes into .cache/, apart from our dependencies."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager

from benchmarks.measuring import Running
from benchmarks.tools.job import Tool
from tests.servers.base import NotInstalledError
from tests.servers.java import CACHE
from tests.support.project import Project

VERSION = "1.2.0"
ENVIRONMENT = CACHE / f"mq-bridge-{VERSION}"
PYTHON = ENVIRONMENT / "bin" / "python"
RUN_ROUTE = """
import json, logging, sys, mq_bridge
logging.basicConfig()
mq_bridge.init_logging()
mq_bridge.Route.from_config(json.loads(sys.argv[1])).run()
"""
TUNING = {"batch_size": 50000, "concurrency": 2}


class MqBridge(Tool):
    def install(self):
        if any(ENVIRONMENT.glob("lib/*/site-packages/mq_bridge")):
            return
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        if subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", f"mq-bridge=={VERSION}"]).returncode:
            raise NotInstalledError("pip could not install it")

    @asynccontextmanager
    async def start(self, job):
        with Project(job.folder) as project:
            routes = (json.dumps(route | TUNING) for route in _routes(job, group=project.name))
            commands = [project.start_program(PYTHON, "-c", RUN_ROUTE, route) for route in routes]

            def failure():
                failed = (each for each in commands if each.status is not None or "ERROR" in each.stderr)
                return next((each.stderr[-1500:] or "It ended." for each in failed), None)

            yield Running([command.process for command in commands], failure)


def _routes(job, group):
    kafka = {"url": job.topic.kafka, "topic": job.topic.name}
    if reading := job.reading:
        table = {"url": reading.url, "table": reading.table, "cursor_column": "id"}
        yield {"input": {"sqlx": table}, "output": {"kafka": kafka}}
    if writing := job.writing:
        table = {"url": writing.url, "table": writing.table, "columns": "auto", "key": ",".join(writing.key)}
        yield {"input": {"kafka": kafka | {"group_id": group}}, "output": {"sqlx": table}}
