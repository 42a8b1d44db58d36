"""Telling that nothing was written, so that quiet tables need no read."""

import time

from streamer.databases.mysql.connection import Connection

# Only MariaDB has it. MySQL's Innodb_redo_log_current_lsn lags behind commits, so it cannot serve.
_POSITION = "SHOW GLOBAL STATUS LIKE 'Innodb_lsn_current'"
_REST = 1.0  # seconds. A commit is logged just before it shows, so a new position proves nothing
_TRUSTED = 60  # seconds, after which the tables are read all the same


class Activity:
    def __init__(self) -> None:
        self._position: object = None
        self._moved = -_REST

    async def commits(self, connection: Connection) -> str | None:
        """For `Probe.commits`. A busy server is asked only once a second."""
        now = time.monotonic()
        if now < self._moved + _REST or not connection.is_mariadb:
            return None
        position = await connection.fetch(_POSITION)
        if not position or position != self._position:
            self._position, self._moved = position, time.monotonic()
            return None
        return f"{position[0][1]}/{now // _TRUSTED}"
