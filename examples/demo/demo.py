"""A live SQLite table streams into a copy, through the embedded log. It ends by itself."""

import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ORDERS = "CREATE TABLE orders (id INTEGER PRIMARY KEY, item TEXT NOT NULL, price TEXT NOT NULL)"
STREAMER = (sys.executable, "-m", "streamer")
PATIENCE_SECONDS = 60


class Demo:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        shutil.copy(Path(__file__).with_name("streamer.yaml"), folder)
        self.shop = sqlite3.connect(folder / "shop.db", isolation_level=None, timeout=30)
        self.copy = sqlite3.connect(folder / "copy.db", isolation_level=None, timeout=30)
        self.shop.execute(ORDERS)

    def change(self, story: str, sql: str) -> None:
        """Change the shop, and wait until the copy agrees."""
        print(f"\n{story}\n  shop> {sql}")
        self.shop.execute(sql)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while orders(self.copy) != orders(self.shop):
            if time.monotonic() > deadline:
                sys.exit(f"The copy did not catch up.\n{(self.folder / 'streamer.log').read_text()}")
            time.sleep(0.02)
        print(*(f"  copy: {row}" for row in orders(self.copy)), sep="\n")

    def show(self, story: str, *arguments: str) -> None:
        print(f"\n{story}\n$ streamer {' '.join(arguments)}", flush=True)
        subprocess.run([*STREAMER, *arguments], cwd=self.folder, check=True)

    def play(self) -> None:
        self.change(
            "Two orders come in. Streamer creates the table in the copy.",
            "INSERT INTO orders VALUES (1, 'lamp', '19.90'), (2, 'desk', '240.00')",
        )
        self.change("A price changes.", "UPDATE orders SET price = '17.50' WHERE id = 1")
        self.change("An order is deleted.", "DELETE FROM orders WHERE id = 2")
        stray = "INSERT INTO orders VALUES (3, 'typed in by mistake', '0.00')"
        print(f"\nSomebody writes straight into the copy.\n  copy> {stray}")
        self.copy.execute(stray)
        self.change(
            "The real order 3 meets that row: a conflict, which `insert_exists: update` resolves.",
            "INSERT INTO orders VALUES (3, 'chair', '89.00')",
        )

    def run(self) -> None:
        print(
            f"$ cat streamer.yaml\n{(self.folder / 'streamer.yaml').read_text()}\n$ streamer run", flush=True
        )
        with (
            (self.folder / "streamer.log").open("w") as log,
            subprocess.Popen([*STREAMER, "run"], cwd=self.folder, stderr=log) as service,
        ):
            try:
                self.play()
                print("\nStreamer stops, and prints its counts.", flush=True)
            finally:
                service.terminate()
        self.show("These events carried the changes. `null` is a tombstone.", "tail", "orders", "--once")


def orders(database: sqlite3.Connection) -> list[tuple]:
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'orders'").fetchall():
        return []
    return database.execute("SELECT * FROM orders ORDER BY id").fetchall()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="streamer-demo-") as scratch:
        Demo(Path(scratch)).run()
