"""Runs the chain in a temporary folder, and plays the remote system that answers its requests."""

import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

TABLES = """
CREATE TABLE requests (id text PRIMARY KEY, source text, done bool DEFAULT false, row_count int, error text);
CREATE TABLE customers (id integer PRIMARY KEY AUTOINCREMENT, name text);
CREATE TABLE products (id integer PRIMARY KEY AUTOINCREMENT, name text);
CREATE TABLE sales (id integer PRIMARY KEY AUTOINCREMENT, customer int, product int, units int);
"""
DATA = {
    "customers": [("North Workshop",), ("Harbour Books",)],
    "products": [("lamp",), ("desk",)],
    "sales": [(1, 1, 2), (2, 2, 1), (1, 1, 3)],
}


def answer(remote, request, source):
    """A row at a time. The chain reads none of them until the request is marked done."""
    for row in DATA[source]:
        remote.execute(f"INSERT INTO {source} VALUES (NULL{', ?' * len(row)})", row)
        time.sleep(0.1)
    remote.execute(
        "UPDATE requests SET done = true, row_count = ? WHERE id = ?", (len(DATA[source]), request)
    )
    print(f"remote: delivered {len(DATA[source])} rows of {source}", flush=True)


def main(folder):
    shutil.copy(Path(__file__).with_name("streamer.yaml"), folder)
    with closing(sqlite3.connect(folder / "remote.db", isolation_level=None)) as remote:
        remote.executescript(TABLES)
        command = [sys.executable, "-m", "streamer", "chain", "start", "nightly", "--wait"]
        with subprocess.Popen(command, cwd=folder) as chain:
            while chain.poll() is None:
                for request in remote.execute("SELECT id, source FROM requests WHERE NOT done").fetchall():
                    answer(remote, *request)
                time.sleep(0.05)
    if chain.returncode == 0:
        with closing(sqlite3.connect(folder / "warehouse.db")) as warehouse:
            for row in warehouse.execute("SELECT * FROM totals ORDER BY 1"):
                print("totals:", row)
    return chain.returncode


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
