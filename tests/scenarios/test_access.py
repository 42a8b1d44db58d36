"""Access databases: our own, which Jackcess writes, and two that Access wrote."""

import subprocess

import pytest

from streamer.core.errors import TableError, UnavailableError
from tests.servers.base import REPOSITORY, program
from tests.servers.java import SMALL_JVM, jars
from tests.support.files import PolledFile

SAMPLES = REPOSITORY.parent / "shared/samples/access"
PAGE = 4096


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    program("mdb-export")
    folder = tmp_path_factory.mktemp("access")
    classes = jars("com.healthmarketscience.jackcess:jackcess:4.0.8") / "*"
    maker = REPOSITORY / "tests/support/MakeAccess.java"
    subprocess.run([program("java"), *SMALL_JVM, "-cp", classes, maker, folder], check=True)
    return folder


@pytest.fixture(params=["mdb", "accdb"])
def file(request, tmp_path, made):
    file = PolledFile(tmp_path, f"shop.{request.param}")
    file.before, file.after = (
        (made / f"{stage}.{request.param}").read_bytes() for stage in ("before", "after")
    )
    return file.save(file.before)


@pytest.mark.parametrize(
    ("settings", "events"),
    [
        ({}, ["d1", "r10", "r2"]),
        ({"detect": "diff"}, ["c10", "d1", "u2"]),
        ({"detect": "increasing", "column": "id"}, ["c10"]),
        ({"detect": "timestamp", "column": "updated at"}, ["r10", "r2"]),
    ],
)
async def test_each_method_finds_its_changes(file, settings, events):
    file.settings |= {"table": "order lines", **settings}
    assert len(await file.ids()) == 3
    assert sorted(await file.save(file.after).ids()) == events


async def test_values_are_exact_and_the_primary_key_is_the_key(file):
    file.settings["table"] = "Größen"
    full, empty = await file.rows()
    assert full == {
        "code": "02",
        "part": -7,
        "flag": True,
        "money": "922337203685477.5807",
        "exact": "-123456789012345678901234.5678",
        "ratio": 0.1,
        "memo, long": ' a "b",\r\n笔 é' + "x" * 5000,
        "picture": "AAH/",
        "guid": "6f9619ff-8b86-d011-b42d-00c04fc964ff",
    }
    assert empty == dict.fromkeys(full) | {"code": "2", "part": 1, "flag": False}
    assert full["flag"] is True


async def test_what_mdbtools_would_garble_is_refused_until_it_is_excluded(file):
    file.settings |= {"table": "awkward", "exclude": []}
    for column in ["born", "essay", "big"][: 3 if file.path.suffix == ".accdb" else 2]:
        with pytest.raises(TableError, match=f"'{column}'.*cannot read"):
            await file.once()
        file.settings["exclude"].append(column)
    assert await file.ids() == ["c1"]


async def test_missing_pages_never_look_like_deleted_rows(file):
    file.settings |= {"table": "many", "detect": "diff"}
    assert len(await file.ids()) == 3000
    whole = file.before
    for half in (whole[:-100], whole[: -3 * PAGE], whole[: -3 * PAGE] + bytes(3 * PAGE), whole[: 2 * PAGE]):
        with pytest.raises(UnavailableError, match="not a whole Access database"):
            await file.save(half).once()
    assert await file.save(whole).ids() == []


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the sample databases are absent")
@pytest.mark.parametrize(
    ("name", "table", "last"),
    [
        ("deleted-rows-2000.mdb", "Table", ["v", "u", 2]),
        (
            "types-2010.accdb",
            "Table1",
            ["abcdefg", "hijklmnop", 2, 222, 333333333, 444.555, "1974-09-21T00:00:00", "3.5000", True],
        ),
    ],
)
async def test_files_that_access_wrote(tmp_path, name, table, last):
    program("mdb-export")
    _, second = await PolledFile(tmp_path, name, table=table).save((SAMPLES / name).read_bytes()).rows()
    assert list(second.values()) == last
