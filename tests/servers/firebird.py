from pathlib import Path

from tests.servers.base import HOST, NotInstalledError, Server, program

PASSWORD = "throwaway-admin"
READER_PASSWORD = "throwaway-reader"


class Firebird(Server):
    """It has a root folder of its own, so it shares no setting, lock or account with the system's server."""

    @property
    def address(self):
        return f"firebird+firebird://sysdba:{PASSWORD}@{HOST}:{self.port}/{self.folder}"

    def create(self):
        installed = next(Path("/usr/lib").glob("*/firebird/*/plugins"), None)
        if installed is None:
            raise NotInstalledError("Firebird is not installed. `make system-packages` installs it.")
        for name in ("plugins", "plugins.conf", "intl", "firebird.msg"):
            (self.folder / name).symlink_to(installed.parent / name)
        accounts = self.folder / "accounts.fdb"
        (self.folder / "firebird.conf").write_text(
            f"RemoteBindAddress = {HOST}\nRemoteServicePort = {self.port}\nSecurityDatabase = {accounts}\n"
            f"DatabaseAccess = Restrict {self.folder}\nUdfAccess = None\n"
        )
        (self.folder / "accounts.sql").write_text(
            f"CREATE DATABASE '{accounts}'; CREATE USER sysdba PASSWORD '{PASSWORD}';"
            f"CREATE USER reader PASSWORD '{READER_PASSWORD}'; COMMIT;\n"
        )
        self.run(*self._environment, program("isql-fb"), "-bail", "-user", "sysdba", "-i", "accounts.sql")

    def command(self):
        return [*self._environment, program("firebird")]

    @property
    def _environment(self):
        return [
            "env",
            f"FIREBIRD={self.folder}",
            f"FIREBIRD_LOCK={self.folder}",
            f"FIREBIRD_TMP={self.folder}",
        ]
