"""The examples for actions and chains, run as their pages say."""

import shutil
import sys

from tests.servers.base import REPOSITORY

EXAMPLES = REPOSITORY / "examples"


async def test_each_new_row_of_the_spreadsheet_prints_one_label(project):
    for name in ("streamer.yaml", "orders.csv", "print-label"):
        shutil.copy(EXAMPLES / "labels" / name, project.folder)

    def labels():
        return sorted(label.read_text() for label in (project.folder / "printed").iterdir())

    await project.run("run", "--once")
    assert labels()[1] == "Order 1002, 2 parcel(s)\nCafé du Port\n3, quai Neuf\nBrest\n\n"

    with (project.folder / "orders.csv").open("a") as sheet:
        sheet.write("1004,Hill Farm,,York,1\n1005,$(id),1 High Street,Bath,1\n")
    await project.run("run", "--once", status=1)
    assert [label[6:10] for label in labels()] == ["1001", "1002", "1003", "1005"]
    assert "\n$(id)\n" in labels()[3]
    assert "Order 1004 has no street." in (await project.run("exceptions", "list")).stdout


async def test_the_chain_loads_three_sources_in_order(project):
    example = await project.start_program(sys.executable, EXAMPLES / "chain/chain.py").finished()

    assert [line.split()[-1] for line in example.stdout.splitlines()[:3]] == [
        "customers",
        "products",
        "sales",
    ]
    assert example.stdout.endswith(
        "totals: ('Harbour Books', 'DESK', 1)\ntotals: ('North Workshop', 'LAMP', 5)\n"
    )
