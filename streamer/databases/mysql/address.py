"""A mysql:// URL, with the same TLS settings as a PostgreSQL one."""

import ssl
from urllib.parse import parse_qsl, unquote, urlsplit

from streamer.core.errors import ConfigError, listing

TLS_SETTINGS = "Check `sslmode` in the URL, and its PEM files: `sslrootcert`, `sslcert` and `sslkey`."
_MODES = ("disable", "prefer", "require", "verify-ca", "verify-full")
# MySQL's own words, which hosting providers put in their URLs as `ssl-mode`.
_ALIASES = dict(
    zip(("disabled", "preferred", "required", "verify_ca", "verify_identity"), _MODES, strict=True)
)
_OPTIONS = ("sslmode", "sslrootcert", "sslcert", "sslkey", "unix_socket")


class Address:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit("mysql://" + url.partition("://")[2])
            self.port = parts.port or 3306
        except ValueError:
            raise _malformed() from None
        self.host = parts.hostname or "localhost"
        self.user = unquote(parts.username or "")
        self.password = unquote(parts.password or "")
        self.database = unquote(parts.path[1:])
        if "@" in parts.path + parts.fragment or not (self.user and self.database):
            raise _malformed()
        self._options = {name.replace("ssl-mode", "sslmode"): value for name, value in parse_qsl(parts.query)}
        self._options.pop("charset", None)  # the server converts every column to UTF-8
        if set(self._options).difference(_OPTIONS):
            raise ConfigError("A MySQL URL has an unknown parameter.", f"It takes: {listing(_OPTIONS)}.")
        mode = self._options.get("sslmode", "verify-full" if "sslrootcert" in self._options else "prefer")
        self.tls_mode = _ALIASES.get(mode.lower(), mode.lower())
        if self.tls_mode not in _MODES:
            raise ConfigError("A MySQL URL has an unknown `sslmode`.", f"Use one of: {listing(_MODES)}.")
        self.socket = self._options.get("unix_socket")
        self.location = f"{self.socket or parts.netloc.rpartition('@')[2]}/{self.database}"

    def tls(self) -> ssl.SSLContext | None:
        """Made anew each time, so that renewed certificates are picked up."""
        if self.tls_mode == "disable" or (self.socket and self.tls_mode == "prefer"):
            return None
        options, context = self._options, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = self.tls_mode == "verify-full"
        try:
            if "sslrootcert" in options:
                context.load_verify_locations(options["sslrootcert"])
            elif self.tls_mode.startswith("verify"):
                context.load_default_certs()
            else:
                context.verify_mode = ssl.CERT_NONE
            if "sslcert" in options:
                context.load_cert_chain(options["sslcert"], options.get("sslkey"), password="")
        except OSError as error:
            raise ConfigError(
                f"A TLS file for {self.location} cannot be used: {error}.", TLS_SETTINGS
            ) from None
        return context


def _malformed() -> ConfigError:
    return ConfigError(
        "A MySQL URL is malformed, or lacks its user or database.",
        "Write mysql://USER@HOST:PORT/DATABASE, with any password after the user and a colon. "
        "Percent-encode any of @ / ? # [ ] % in it.",
    )
