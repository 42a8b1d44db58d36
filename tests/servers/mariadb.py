from tests.servers.base import HOST, Server, program

PASSWORD = "throwaway-admin"
ACCOUNTS = f"""
DELETE FROM mysql.global_priv WHERE user = '';
FLUSH PRIVILEGES;
CREATE USER IF NOT EXISTS admin@'%' IDENTIFIED BY '{PASSWORD}';
GRANT ALL ON *.* TO admin@'%' WITH GRANT OPTION;
"""
SETTINGS = {
    "bind_address": HOST,
    "skip_name_resolve": 1,
    "character_set_server": "utf8mb4",
    "max_connections": 400,
    # Written at each commit but not synced: the machine outlives every crash in a test.
    "innodb_flush_log_at_trx_commit": 2,
}


class MariaDB(Server):
    refuses_root = True

    def __init__(self, **settings):
        super().__init__()
        self.settings = SETTINGS | settings

    @property
    def address(self):
        return f"mysql://admin:{PASSWORD}@{HOST}:{self.port}/mysql"

    def create(self):
        (self.folder / "accounts.sql").write_text(ACCOUNTS)
        self.run(program("mariadb-install-db"), *self._location, "--skip-test-db")

    def command(self):
        own = {"port": self.port, "socket": self.folder / "socket", "init_file": self.folder / "accounts.sql"}
        options = [f"--{name}={value}" for name, value in (self.settings | own).items()]
        return [program("mariadbd"), *self._location, *options]

    def is_ready(self):
        """The port opens before the accounts exist, so look for this start's closing line."""
        return "ready for connections" in self.log.partition(f"as process {self.process.pid}")[2]

    @property
    def _location(self):
        return ["--no-defaults", f"--datadir={self.folder / 'data'}"]
