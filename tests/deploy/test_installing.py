"""Streamer works when installed outside the checkout, with only the packages that it declares."""

import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.servers.base import REPOSITORY, program


def run(*command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def origins(tmp_path_factory):
    """A git repository of the project's files as they are now, and a wheel built from it."""
    folder = tmp_path_factory.mktemp("origin")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / name, folder)
    shutil.copytree(REPOSITORY / "streamer", folder / "streamer")
    git = [
        program("git"),
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "commit.gpgsign=0",
    ]
    for step in (["init"], ["add", "."], ["commit", "--message=Install me"]):
        run(*git, *step, folder=folder)
    run(find_uv_bin(), "build", folder=folder)
    [wheel] = folder.glob("dist/*.whl")
    return {"wheel": wheel.as_uri(), "git": f"git+{folder.as_uri()}"}


@pytest.mark.parametrize("extras", ["", "[mysql,excel,sqlalchemy]"])
@pytest.mark.parametrize("origin", ["wheel", "git"])
async def test_an_installed_streamer_copies_a_table(origins, origin, extras, project, postgres, sqlite):
    uv, lock = find_uv_bin(), REPOSITORY / "requirements.lock"
    python, streamer = (project.folder / "venv" / "bin" / name for name in ("python", "streamer"))
    run(uv, "venv", "--python", sys.executable, "venv", folder=project.folder)
    wanted = f"streamer{extras} @ {origins[origin]}"
    run(uv, "pip", "install", "--python", python, "--constraint", lock, wanted, folder=project.folder)
    assert ("asyncmy" in run(uv, "pip", "list", "--python", python, folder=project.folder)) == bool(extras)

    await postgres.execute(
        "CREATE TABLE items (id int PRIMARY KEY, name text); INSERT INTO items VALUES (1, 'a')"
    )
    project.configure(
        connections={"shop": postgres.reader_url, "copy": sqlite.url},
        pollers={"items": {"connection": "shop", "table": "items"}},
        appliers={"copy": {"connection": "copy", "topics": ["items"]}},
    )
    await project.start_program(streamer, "run", "--once").finished()

    assert await sqlite.rows("SELECT * FROM items") == [(1, "a")]
