"""What MySQL's error numbers mean. Its SQLSTATEs are too coarse: most are HY000 or 23000."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from asyncmy.errors import MySQLError

from streamer.core.errors import (
    ConstraintError,
    DataError,
    StreamerError,
    TableError,
    TruncationError,
    UnavailableError,
    UserError,
)
from streamer.databases.mysql.address import TLS_SETTINGS
from streamer.databases.sql.pool import LockedError

_LOCKS = frozenset({1205, 1213, 3572})
_ENVIRONMENT = frozenset(
    {3, 1020, 1021, 1026, 1030, 1037, 1041, 1114, 1135, 1180, 1197, 1206, 1297}  # storage and memory
    | {1040, 1053, 1203, 1226, 1317, 1927, 1969, 3024, 3169, 4031}  # limits, kills and time-outs
    | {1223, 1290, 1836, 1874}  # a read-only server
    | {1412, 1615}  # the table changed under the statement
)
_DENIED = frozenset({1044, 1142, 1143, 1227, 1370})
_FOREIGN_KEYS = frozenset({1216, 1217, 1451, 1452})
_DUPLICATES = frozenset({1022, 1062, 1586})
_BAD_VALUES = {
    **dict.fromkeys((1048, 1364), "23502"),
    **dict.fromkeys((3819, 4025), "23514"),
    **dict.fromkeys((1118, 1265, 1267, 1270, 1271, 1300, 1366, 1411, 1525, 3854, 3988), "22000"),
}


def classify(number: int, message: str, state: str = "") -> StreamerError:
    cause = message.rstrip(".")
    if number in _LOCKS:
        return LockedError(f"MySQL: {cause}.")
    if number in _ENVIRONMENT or state.startswith(("08", "40", "70")):
        return UnavailableError(f"MySQL: {cause}.")
    if number == 1406:
        return TruncationError(cause, "22001")
    if number in _DUPLICATES | _FOREIGN_KEYS:
        return ConstraintError(cause, "23505" if number in _DUPLICATES else "23503")
    if number in _BAD_VALUES or state.startswith(("22", "45")):
        return DataError(cause, _BAD_VALUES.get(number, state))
    if number == 1419:
        return TableError(f"MySQL: {cause}.", "Creating triggers on this server takes an administrator.")
    way_out = "Grant that privilege to the connection's user." if number in _DENIED else ""
    return TableError(f"MySQL: {cause}.", way_out)


def _parts(error: MySQLError) -> tuple[int, str]:
    number, *words = error.args or (0,)
    return (number, " ".join(map(str, words))) if isinstance(number, int) else (0, str(number))


@contextmanager
def classified() -> Iterator[None]:
    try:
        yield
    except MySQLError as error:
        number, message = _parts(error)
        if state := getattr(error, "sqlstate", None):  # only the server's own errors have one
            raise classify(number, message, state) from None
        raise UnavailableError(f"The connection to MySQL failed: {message}.") from None
    except (OSError, EOFError) as error:
        raise UnavailableError(f"The connection to MySQL failed: {error}.") from None


def refused_connection(where: str, error: MySQLError) -> StreamerError:
    (number, message), cause = _parts(error), error.__cause__
    if reason := getattr(cause, "verify_message", None):
        return UserError(
            f"The TLS certificate of {where} was not accepted: {reason}.",
            "Check `sslrootcert` in the URL, and that the host name is the certificate's.",
        )
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError):
        return UserError(f"TLS with {where} failed: {cause}.", TLS_SETTINGS)
    if number in (1045, 1130, 1251, 1698, 1820, 1862, 2059, 3118, 3159, 4151):
        return UserError(
            f"{where} refused the login: {message}.",
            "Check the user name and the password, and whether the account needs TLS.",
        )
    if number in (1044, 1049):
        return UserError(f"{where} refused the connection: {message}.", "Check the database's name.")
    if number == 2061:
        return UserError(f"{where} takes this account's password only over TLS.", TLS_SETTINGS)
    if cause:
        return UnavailableError(
            f"Cannot reach {where}: {str(cause) or 'no answer'}.",
            "Check the host and port, and that it is up.",
        )
    return UnavailableError(f"{where} refused the connection: {message}.")
