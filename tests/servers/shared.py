"""The servers that all tests of a run share, and the environment variables that name them."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.servers.base import NotInstalledError
from tests.servers.firebird import Firebird
from tests.servers.kafka import Kafka
from tests.servers.mariadb import MariaDB
from tests.servers.postgres import Postgres

SERVERS = {
    "STREAMER_TEST_POSTGRES": Postgres,
    "STREAMER_TEST_KAFKA": Kafka,
    "STREAMER_TEST_MYSQL": MariaDB,
    "STREAMER_TEST_FIREBIRD": Firebird,
}


def address(variable, cleanup):
    """The address in `variable`. Where there is none, start the server and leave its end to `cleanup`."""
    if not os.environ.get(variable):
        os.environ[variable] = cleanup.enter_context(SERVERS[variable]()).address
    return os.environ[variable]


def start_all(cleanup):
    """Start them side by side. One that is not installed is left for the tests that need it to report."""

    def start(variable):
        with suppress(NotInstalledError):
            address(variable, cleanup)

    with ThreadPoolExecutor() as pool:
        list(pool.map(start, SERVERS))
