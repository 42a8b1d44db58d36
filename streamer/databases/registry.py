"""Which adapter serves which URL. Adapters are imported on first use, and connect on their first call."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from streamer.core.errors import ConfigError, listing
from streamer.core.layout import Layouts
from streamer.ports.calls import Scripts
from streamer.ports.source import Source

if TYPE_CHECKING:
    from streamer.ports.target import Target


def _whole_url(url: str, folder: Path) -> str:
    return url


def _with_tls_files_found(url: str, folder: Path) -> str:
    """Relative paths are relative to the config. A driver would report a missing file as a network fault."""

    def found(option: re.Match[str]) -> str:
        path = folder / Path(unquote(option[2])).expanduser()
        if not os.access(path, os.R_OK):
            raise ConfigError(f"`{option[1]}` names {path}, which cannot be read.", "Give it a PEM file.")
        return f"{option[1]}={quote(str(path))}"

    return re.sub(r"(?<=[?&])(sslrootcert|sslcert|sslkey|sslcrl)=([^&]+)", found, url)


def _sqlite_path(url: str, folder: Path) -> Path:
    """Three slashes start a relative path and four an absolute one, as in SQLAlchemy."""
    return folder / unquote(url.partition("://")[2].removeprefix("/"))


def _file_path(url: str, folder: Path) -> Path:
    """Three slashes start an absolute path, as in a browser, and two a relative one."""
    path = unquote(url.partition("://")[2].partition("?")[0])
    return folder / re.sub(r"^localhost(?=/)|^/(?=[A-Za-z]:/)", "", path)


@dataclass(frozen=True)
class Engine:
    source: str
    target: str | None = None
    locate: Callable[[str, Path], object] = _whole_url  # what the adapters' constructors take
    extra: str | None = None
    scripts: str | None = None


_POSTGRES = Engine(
    "postgres.source:PostgresSource",
    "postgres.target:PostgresTarget",
    _with_tls_files_found,
    scripts="postgres.scripts:PostgresScripts",
)
_MYSQL = Engine(
    "mysql.source:MysqlSource",
    "mysql.target:MysqlTarget",
    _with_tls_files_found,
    "mysql",
    "mysql.scripts:MysqlScripts",
)
_GENERIC = Engine("generic.source:GenericSource", extra="sqlalchemy")
ENGINES = {
    "postgresql": _POSTGRES,
    "postgres": _POSTGRES,
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "sqlite": Engine(
        "sqlite.source:SqliteSource",
        "sqlite.target:SqliteTarget",
        _sqlite_path,
        scripts="sqlite.scripts:SqliteScripts",
    ),
    "file": Engine("files.source:FileSource", locate=_file_path),
    **dict.fromkeys(["mssql", "oracle", "firebird"], _GENERIC),
}


def is_file(url: str) -> bool:
    return _scheme(url) == "file"


def open_source(url: str, folder: Path, *layouts: Layouts) -> Source:
    """Only a file takes `layouts`."""
    engine = _engine(url)
    source: Source = _load(engine, engine.source)(engine.locate(url, folder), *layouts)
    return source


def open_target(url: str, folder: Path) -> "Target":
    engine = _engine(url)
    if engine.target is None:
        writable = [scheme for scheme, engine in ENGINES.items() if engine.target]
        raise ConfigError(
            f"Streamer reads {_scheme(url)}:// connections, but cannot apply events to them.",
            f"Give the applier a connection of one of these kinds: {listing(writable)}.",
        )
    target: Target = _load(engine, engine.target)(engine.locate(url, folder))
    return target


def open_scripts(url: str, folder: Path) -> Scripts:
    engine = _engine(url)
    if engine.scripts is None:
        raise ConfigError(
            f"A chain cannot run SQL on a {_scheme(url)}:// connection.",
            "Give it a PostgreSQL, MySQL or SQLite `connection`, or use a `command` or a `url`.",
        )
    scripts: Scripts = _load(engine, engine.scripts)(engine.locate(url, folder))
    return scripts


def _scheme(url: str) -> str:
    """Without the driver that SQLAlchemy and JDBC URLs add. Empty for what is no URL: it may be a secret."""
    scheme, separator, _ = url.partition("://")
    return scheme.lower().removeprefix("jdbc:").partition("+")[0] if separator else ""


def _engine(url: str) -> Engine:
    if engine := ENGINES.get(_scheme(url)):
        return engine
    if _has_sqlalchemy_dialect(_scheme(url)):
        return _GENERIC
    raise ConfigError(
        f"A connection's URL starts with {_scheme(url)}://, which Streamer does not know."
        if _scheme(url)
        else "A connection is not a URL.",
        f"Start it with one of: {listing(f'{scheme}://' for scheme in ENGINES)}, "
        "or install the database's SQLAlchemy dialect.",
    )


def _has_sqlalchemy_dialect(scheme: str) -> bool:
    from importlib.metadata import entry_points  # slow, and few URLs get this far

    return any(point.name.partition(".")[0] == scheme for point in entry_points(group="sqlalchemy.dialects"))


def _load(engine: Engine, adapter: str) -> Any:
    try:
        return resolve_name(f"{__package__}.{adapter}")
    except ModuleNotFoundError as error:
        if engine.extra is None:
            raise
        raise ConfigError(
            f"This connection needs the package {error.name!r}.",
            f"Install Streamer's `{engine.extra}` extra. In its folder, run: pip install '.[{engine.extra}]'",
        ) from None
