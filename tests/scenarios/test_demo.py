import sys

from tests.servers.base import REPOSITORY


async def test_the_demo_resolves_its_conflict_and_ends_by_itself(project):
    demo = await project.start_program(sys.executable, REPOSITORY / "examples/demo/demo.py").finished()

    assert "copy: (3, 'chair', '89.00')" in demo.stdout
    assert "1 conflict" in demo.stdout
