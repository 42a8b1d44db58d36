"""Fixtures for every tier. docs/development.md describes them."""

import os
from contextlib import AsyncExitStack, ExitStack

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.servers import shared as shared_servers  # noqa: E402
from tests.servers.base import REPOSITORY, NotInstalledError  # noqa: E402
from tests.support.database import MysqlDatabase, PostgresDatabase, SqliteDatabase, unique_name  # noqa: E402
from tests.support.firebird import FirebirdDatabase  # noqa: E402
from tests.support.project import Project  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

CLEANUP = pytest.StashKey[ExitStack]()


def pytest_configure(config):
    cleanup = config.stash[CLEANUP] = ExitStack()
    config.add_cleanup(cleanup.close)
    # Workers inherit the addresses. Without workers, a server starts when a test first needs it.
    if config.getoption("numprocesses", None) and not hasattr(config, "workerinput"):
        shared_servers.start_all(cleanup)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skipping_what_is_not_installed())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skipping_what_is_not_installed())


def _skipping_what_is_not_installed():
    try:
        return (yield)
    except NotInstalledError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def server_address(pytestconfig):
    return lambda kind: shared_servers.address(f"STREAMER_TEST_{kind.upper()}", pytestconfig.stash[CLEANUP])


@pytest.fixture(scope="session")
def kafka(server_address):
    return server_address("kafka")


@pytest.fixture(scope="session")
def shared():
    """The folder of sample files that are not ours to publish."""
    folder = REPOSITORY.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the outside sample files are absent")
    return folder


@pytest.fixture
def name():
    """A name that no other test uses, for topics, groups and deployments."""
    return unique_name()


@pytest.fixture
async def new_database(server_address, tmp_path):
    """`await new_database(engine)`, on the shared server or on the one at the URL `server`."""
    async with AsyncExitStack() as cleanup:

        async def create(engine, server=None):
            if engine == "sqlite":
                return await cleanup.enter_async_context(SqliteDatabase.fresh(tmp_path))
            kind = {"postgres": PostgresDatabase, "mysql": MysqlDatabase, "firebird": FirebirdDatabase}[
                engine
            ]
            return await cleanup.enter_async_context(kind.fresh(server or server_address(engine)))

        yield create


@pytest.fixture
async def postgres(new_database):
    return await new_database("postgres")


@pytest.fixture
async def sqlite(new_database):
    return await new_database("sqlite")


@pytest.fixture
async def mysql(new_database):
    return await new_database("mysql")


@pytest.fixture(params=["postgres", "sqlite", "mysql"])
async def database(request, new_database):
    return await new_database(request.param)


# The projects ask for `new_database` so that their processes end before any database is dropped.
@pytest.fixture
def project(tmp_path, new_database):
    with Project(tmp_path) as project:
        yield project
        print(*project.commands, sep="\n")  # pytest shows it if the test failed


@pytest.fixture
def kafka_project(project, kafka):
    project.kafka = kafka
    return project


@pytest.fixture(params=["embedded", "kafka"])
def each_project(request, project):
    return request.getfixturevalue("kafka_project") if request.param == "kafka" else project


@pytest.fixture(params=["postgres", "sqlite", "mysql"])
async def target(request, new_database):
    """Each engine that events can be applied to."""
    return await new_database(request.param)


@pytest.fixture
async def chained(project, postgres, monkeypatch):
    """A remote system and a chain that loads it. In this process, `ready` is asked often."""
    from tests.support.chains import Chained

    monkeypatch.setattr("streamer.runtime.chains.phases.READY_SECONDS", 0.02)
    return await Chained(project, postgres).create()


@pytest.fixture
def each_chained(each_project, chained):
    chained.configure()  # now that the project has its log
    return chained
