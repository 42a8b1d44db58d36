"""The Dockerfile's steps, run in a folder that stands in for the image, since a test has no Docker engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from tests.servers.base import HOST, REPOSITORY, free_port
from tests.support.waiting import eventually

DEPLOY = REPOSITORY / "deploy"


def steps():
    text = (REPOSITORY / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE)


@pytest.fixture
def image(tmp_path_factory):
    """The entry point of what the build stage installs."""
    root = tmp_path_factory.mktemp("image")
    admitted = re.findall(r"^!(.*)", (REPOSITORY / ".dockerignore").read_text(), re.MULTILINE)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    last_stage = max(place for place, (word, _) in enumerate(steps()) if word == "FROM")
    for word, rest in steps()[:last_stage]:
        if word == "ARG":
            environment |= [rest.split("=")]
        elif word == "COPY":
            *names, destination = rest.split()
            assert set(names) <= set(admitted)
            for path in map(REPOSITORY.joinpath, names):
                (shutil.copytree if path.is_dir() else shutil.copy)(path, root / destination)
        elif word == "RUN":
            command = rest.replace("/opt/", f"{root}/opt/")
            subprocess.run(command, shell=True, check=True, cwd=root, env=environment)
    shutil.rmtree(root / "streamer")
    final = dict(steps()[last_stage:])
    [folder] = re.findall(r"PATH=/(.*?):", final["ENV"])
    return [root / folder / json.loads(final["ENTRYPOINT"])[0], *json.loads(final["CMD"])]


async def test_the_entry_point_runs_the_shipped_config(image, project, kafka, new_database):
    shop, warehouse = await new_database("postgres"), await new_database("postgres")
    await shop.execute((DEPLOY / "compose" / "shop.sql").read_text())
    address = f"{HOST}:{free_port()}"
    config = (DEPLOY / "base" / "streamer.yaml").read_text().replace("0.0.0.0:8080", address)
    (project.folder / "streamer.yaml").write_text(re.sub(r"\b(shop|streamer)\b", project.name, config))
    project.environment = {"KAFKA_BOOTSTRAP": kafka, "SOURCE_URL": shop.url, "TARGET_URL": warehouse.url}

    running = project.start_program(*image)
    await eventually(lambda: warehouse.value("SELECT count(*) FROM orders"), 1000, ignoring=(Exception,))

    async with aiohttp.ClientSession(f"http://{address}", raise_for_status=True) as session:
        for probe in set(re.findall(r"path: (/\w+)", (DEPLOY / "base" / "deployments.yaml").read_text())):
            await eventually(lambda probe=probe: session.get(probe), ignoring=(aiohttp.ClientError,))
        metrics = await (await session.get("/metrics")).text()
    await running.stop()

    watching = "".join(path.read_text() for path in (DEPLOY / "monitoring").iterdir())
    assert set(re.findall(r"\bstreamer_\w+", watching)) <= set(re.findall(r"\bstreamer_\w+", metrics))
    written = {path.name for path in project.folder.iterdir() if not path.name.startswith(".output")}
    assert written == {"streamer.yaml"}, "the working folder is read-only in a pod"
