from urllib.parse import urlsplit

from tests.servers.base import HOST, Server, program


class PgBouncer(Server):
    """Pools by transaction, in front of the server at the URL `behind` and for that URL's user."""

    refuses_root = True

    def __init__(self, behind):
        super().__init__()
        self._behind = urlsplit(behind)

    def url_for(self, url):
        parts = urlsplit(url)
        return parts._replace(netloc=f"{parts.netloc.rpartition('@')[0]}@{HOST}:{self.port}").geturl()

    def create(self):
        (self.folder / "users").write_text(f'"{self._behind.username}" "{self._behind.password}"\n')
        settings = {
            "listen_addr": HOST,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "md5",
            "auth_file": "users",
            "pool_mode": "transaction",
            "default_pool_size": 4,
            # Each transaction gets another session, and a blank one, so nothing can rely on session state.
            "server_round_robin": 1,
            "server_reset_query_always": 1,
        }
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={self._behind.hostname} port={self._behind.port or 5432}\n[pgbouncer]\n"
            + "".join(f"{name} = {value}\n" for name, value in settings.items())
        )

    def command(self):
        return [program("pgbouncer"), "pgbouncer.ini"]
