"""The first page of the manual, typed as it stands. In its output, … stands for any text."""

import os
import re
import sys
from pathlib import Path

from tests.servers.base import REPOSITORY, program

PAGE = (REPOSITORY / "docs" / "getting-started.md").read_text()


def blocks(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))


async def test_the_examples_print_what_the_page_shows(project):
    program("sqlite3")
    project.environment = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for step in re.split(r"^\$ ", blocks("console"), flags=re.MULTILINE)[1:]:
        line, _, shown = step.partition("\n")
        typed = await project.start_program("sh", "-c", line).finished()
        assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), typed.stdout, re.DOTALL), typed

    script = await project.start_program(sys.executable, "-c", blocks("python")).finished()
    assert "{'id': 2} None" in script.stdout
