"""A fresh Firebird database behind the helper that the other engines have."""

import asyncio
import re
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from tests.servers.firebird import PASSWORD, READER_PASSWORD
from tests.support.database import CursorDatabase, unique_name


class FirebirdDatabase(CursorDatabase):
    """Statements are split at a semicolon that ends a line. The reader may SELECT from each new table."""

    engine = "firebird"
    _is_in_transaction = False

    @classmethod
    @asynccontextmanager
    async def fresh(cls, server_url):
        from firebird.driver import Error, create_database, driver_config

        url = f"{server_url}/{unique_name()}.fdb"
        database = cls(url, url.replace(f"sysdba:{PASSWORD}", f"reader:{READER_PASSWORD}"))
        driver_config.db_defaults.forced_writes.value = False
        create_database(database._place, user="sysdba", password=PASSWORD, charset="UTF8").close()
        try:
            yield database
        finally:
            with suppress(Error):  # a test may leave its own server stopped
                await database.close()

    @property
    def _place(self):
        url = urlsplit(self.url)
        return f"{url.hostname}/{url.port}:{url.path[1:]}"

    async def execute(self, sql, *parameters):
        for statement in filter(str.strip, sql.split(";\n")):
            await self._fetch(statement, parameters)
            if created := re.match(r'\s*CREATE (?:TABLE|VIEW) ("[^"]+"|\w+)', statement):
                await self._fetch(f"GRANT SELECT ON {created[1]} TO reader", ())

    async def _fetch(self, sql, parameters):
        connection = await self.connection()
        if sql in ("BEGIN", "COMMIT", "ROLLBACK"):
            self._is_in_transaction, sql = sql == "BEGIN", sql.replace("BEGIN", "")
        return await asyncio.to_thread(self._run, connection, sql, parameters)

    def _run(self, connection, sql, parameters):
        result = None, []
        if sql == "ROLLBACK":
            connection.rollback()
        elif sql not in ("", "COMMIT"):
            with connection.cursor() as cursor:
                cursor.execute(sql, parameters)
                if cursor.description:
                    result = cursor.description, cursor.fetchall()
        if not self._is_in_transaction and connection.is_active():
            connection.commit()
        return result

    async def _connect(self):
        from firebird.driver import Isolation, connect, tpb

        connection = connect(self._place, user="sysdba", password=PASSWORD, charset="UTF8")
        connection.main_transaction.default_tpb = tpb(Isolation.READ_COMMITTED_RECORD_VERSION, 20)
        return connection

    async def _disconnect(self, connection):
        connection.close()
