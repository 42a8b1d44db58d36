"""A MySQL server with TLS and unusual defaults, and the ways in which connecting fails."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from streamer.core.errors import ConfigError, UnavailableError, UserError
from streamer.core.names import TableName
from streamer.databases.registry import open_source, open_target
from tests.servers.base import HOST, free_port, program
from tests.servers.mariadb import MariaDB
from tests.support.applying import Applying
from tests.support.logs import closing
from tests.support.mysql_types import EVERY_TYPE, EVERY_VALUE, EXPECTED
from tests.support.polling import Polling
from tests.support.waiting import eventually

SECRET = "s3cr3t"


class OddMariaDB(MariaDB):
    def create(self):
        super().create()
        for name in ("ours", "other"):
            self.run(
                *(
                    program("openssl"),
                    "req",
                    "-x509",
                    "-newkey",
                    "rsa:2048",
                    "-nodes",
                    "-subj",
                    f"/CN={name}",
                ),
                *("-addext", f"subjectAltName=IP:{HOST}", "-keyout", f"{name}.key", "-out", f"{name}.pem"),
            )
        self.settings |= {"ssl_cert": self.folder / "ours.pem", "ssl_key": self.folder / "ours.key"}


async def about(url, folder=Path()):
    async with closing(open_source(url, folder)) as source:
        return await source.about()


async def test_a_server_with_tls_and_odd_defaults(new_database, tmp_path):
    """One test, since the server takes seconds to make."""
    modes = "NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH,EMPTY_STRING_IS_NULL,NO_ZERO_DATE"
    odd = {"default_time_zone": "-09:30", "character_set_server": "latin1", "sql_mode": modes}
    with OddMariaDB(**odd, transaction_isolation="READ-UNCOMMITTED") as server:
        source, target = [await new_database("mysql", server.address) for _ in range(2)]
        await source.execute("ALTER DATABASE CHARACTER SET utf8mb4")
        await values_are_copied_exactly(source, target, tmp_path)
        await a_local_clock_is_followed(source, tmp_path / "clock")
        await quiet_is_known_and_ends_with_a_commit(source, tmp_path)
        await tls_is_checked(source, server)

        await source.execute("SET GLOBAL read_only = 1")
        warnings = [one.text for one in await Polling(tmp_path, source.reader_url, table="t").check()]
        assert any("weaker" in text and "replica" in text for text in warnings)
        with pytest.raises(UserError, match="read-only"):
            await Polling(tmp_path / "queue", source.url, table="t", detect="drain").once()
        async with closing(open_target(target.url, tmp_path)) as opened:
            assert "read-only" in (await opened.check())[0].text


async def values_are_copied_exactly(source, target, folder):
    await source.execute(f"SET sql_mode = ''; {EVERY_TYPE}; {EVERY_VALUE}")
    uncommitted = await source.begin()
    await uncommitted.execute("INSERT INTO t (id) VALUES (3)")
    events = await Polling(folder, source.reader_url, table="t").once()
    await uncommitted.rollback()
    await Applying(folder, target, topics=["p"], table_errors={"retries": 0}).once()
    events += await Polling(folder / "back", target.reader_url, table="t").once()
    assert json.dumps([event["after"] for event in events]) == json.dumps(EXPECTED * 2)


async def a_local_clock_is_followed(source, folder):
    for kind in ("datetime", "timestamp"):
        await source.execute(f"CREATE TABLE by_{kind} (id int PRIMARY KEY, at {kind}(6) DEFAULT now(6))")
        recent = "at BETWEEN now() - INTERVAL 1 HOUR AND now(6)"
        settings = {
            "table": f"by_{kind}",
            "detect": "timestamp",
            "column": "at",
            "where": recent,
            "lookback": 0,
        }
        polling = Polling(folder / kind, source.reader_url, **settings)
        for id in (1, 2):
            await source.execute(f"INSERT INTO by_{kind} (id) VALUES ({id})")
            assert [await polling.ids() for _ in range(2)] == [[f"r{id}"], []]
        assert (await polling.standing())["last_value"] is not None


async def quiet_is_known_and_ends_with_a_commit(database, folder):
    await database.execute("CREATE TABLE unlogged (id int) ENGINE = MyISAM")
    slow = await database.begin()
    await slow.execute("INSERT INTO t (id) VALUES (9)")
    async with closing(open_source(database.reader_url, folder)) as source:
        table, unlogged = [await source.describe(TableName(None, name)) for name in ("t", "unlogged")]

        async def commits(relation=table):
            return (await source.probe(relation, (), 0)).commits

        quiet = await eventually(commits)
        assert await commits(unlogged) is None
        await slow.commit()
        assert await commits() != quiet


async def tls_is_checked(source, server):
    url = source.reader_url
    await source.execute(f"ALTER USER {url.rpartition('/')[2]} REQUIRE SSL")
    for options in ("", "ssl-mode=REQUIRED", "sslmode=verify-full&sslrootcert=ours.pem"):
        await about(f"{url}?{options}", server.folder)
    await about(f"{url.replace(HOST, 'localhost')}?sslmode=verify-ca&sslrootcert=ours.pem", server.folder)
    for wrong, reason in [
        (f"{url}?sslmode=disable", "needs TLS"),
        (f"{url}?sslmode=verify-full", "was not accepted"),
        (f"{url}?sslrootcert=other.pem", "was not accepted"),
        (f"{url.replace(HOST, 'localhost')}?sslrootcert=ours.pem", "mismatch"),
        (f"{url}?sslrootcert=ours.key", "cannot be used"),
    ]:
        with pytest.raises(UserError, match=reason):
            await about(wrong, server.folder)


async def test_a_failed_connection_names_its_cause_and_no_secret(mysql):
    place = mysql.url.rpartition("@")[2]
    for url, kind, reason in [
        (f"mysql://nobody:{SECRET}@{place}", UserError, "refused the login"),
        (f"{mysql.url}_not", UserError, "database's name"),
        (f"mysql://me:{SECRET}@{HOST}:{free_port()}/db", UnavailableError, "Cannot reach"),
        (f"mysql://me:{SECRET}/x@{place}", ConfigError, "Percent-encode"),
        (f"mysql://me:1#{SECRET}@{place}", ConfigError, "Percent-encode"),
        (f"mysql://me:{SECRET}@{HOST}", ConfigError, "lacks its user or database"),
        (f"{mysql.url}?{SECRET}=1", ConfigError, "unknown parameter"),
        (f"{mysql.url}?sslmode={SECRET}", ConfigError, "verify-full"),
    ]:
        with pytest.raises(kind, match=reason) as raised:
            await about(url)
        assert SECRET not in str(raised.value)


async def test_required_tls_never_falls_back(mysql):
    if await mysql.rows("SHOW VARIABLES WHERE variable_name = 'ssl_cert' AND value <> ''"):
        pytest.skip("this server offers TLS")
    with pytest.raises(UserError, match="does not offer TLS"):
        await about(f"{mysql.url}?sslmode=require")


def test_a_missing_extra_is_named_with_its_command():
    program = (
        "import sys; sys.modules['asyncmy'] = None\n"
        "from streamer.databases.registry import open_source; open_source('mysql://me@127.0.0.1/db', None)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install '.[mysql]'" in done.stderr.splitlines()[-1]
