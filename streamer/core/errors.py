"""The errors that cross a port. Adapters only classify; the runtime decides what follows."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class StreamerError(Exception):
    """A fault told in the user's words. It is shown without a traceback, so it holds no secret."""

    def __init__(self, cause: str, way_out: str = "") -> None:
        super().__init__(f"{cause} {way_out}".strip())
        self.cause = cause
        self.way_out = way_out


class UserError(StreamerError):
    """Only a person can mend it, so it is never retried. Exit status 1."""


class ConfigError(UserError):
    """The config or the command line is wrong. Exit status 2."""


class StopError(UserError):
    """A limit that the user set was reached. It stops a whole poller, and not just one of its tables."""


class UnavailableError(StreamerError):
    """The environment failed (connection, disk, deadlock, deadline). It follows the retry schedule."""


class BusyError(UnavailableError):
    """A server answered, but asks for another try, no sooner than in `wait` seconds."""

    def __init__(self, cause: str, wait: float) -> None:
        super().__init__(cause)
        self.wait = wait


class FencedError(StreamerError):
    """A newer owner has claimed this work, and nothing more of ours can commit."""


class OffsetGoneError(UserError):
    """A partition no longer holds the offset that a reader needs: it expired, or the topic is new."""


class TableError(UserError):
    """A table is missing, forbidden or no longer has the shape that the work needs."""


class ReshapedError(TableError, UnavailableError):
    """A table was altered after it was described. Whatever describes it anew, as a retry does, may go on."""

    def __init__(self, table: str) -> None:
        super().__init__(f"The columns of {table} changed while it was read.")


class DataError(StreamerError):
    """The database refused a value or a row."""

    def __init__(self, cause: str, sqlstate: str = "") -> None:
        super().__init__(cause)
        self.sqlstate = sqlstate
        self.suspect: int | None = None  # which of the rows written, if the database gave a hint


class TruncationError(DataError):
    """A value is too long for its column."""


class ConstraintError(DataError):
    """A foreign-key or unique violation, which another event may yet resolve."""


def newer_format(what: str, found: int, known: int) -> UserError:
    return UserError(
        f"{what} has format version {found}, but this Streamer reads only up to {known}. "
        "It was left untouched.",
        "Upgrade Streamer to the release that wrote it.",
    )


def listing(names: Iterable[str], most: int = 30) -> str:
    """Names for a message, cut short where there are many."""
    shown = list(names)
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return (", ".join(shown[:most]) or "none") + rest


@contextmanager
def as_config_error() -> Iterator[None]:
    """Where the user named the table, its absence is a mistake of theirs."""
    try:
        yield
    except TableError as error:
        raise ConfigError(error.cause, error.way_out) from None
