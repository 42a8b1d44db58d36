"""The source's tables, and the application that keeps changing them."""

import asyncio
from contextlib import suppress

import asyncpg

COLUMNS = "id serial PRIMARY KEY, at timestamptz NOT NULL DEFAULT now(), version bigserial, note text"
# With no lookback, only the list of open transactions stands between a late commit and its loss.
POLLERS = {
    "inserted": {"detect": "increasing", "column": "id", "lookback": 0},
    "updated": {"detect": "timestamp", "column": "at", "lookback": "100ms"},
    "deleted": {"detect": "auto"},
}
TABLES = "".join(f"CREATE TABLE {table} ({COLUMNS}); CREATE INDEX ON {table} (at, id);" for table in POLLERS)
NOTES = (None, "", 'a "quote"', "back\\slash", "tab\tand\nline", "é😀", "\\N")
LOST_CONNECTION = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError)


async def write_until(stopping, url, random):
    while not stopping.is_set():
        with suppress(*LOST_CONNECTION):
            connection = await asyncpg.connect(url)
            try:
                while not stopping.is_set():
                    await _transaction(connection, random)
            finally:
                connection.terminate()
        await asyncio.sleep(0.1)


async def _transaction(connection, random):
    await connection.execute("BEGIN")
    await asyncio.sleep(_a_while(random))
    for _ in range(random.randint(1, 3)):
        await connection.execute("SAVEPOINT step")
        await connection.execute(_statement(random), random.choice(NOTES))
    await asyncio.sleep(_a_while(random))
    await connection.execute("ROLLBACK" if random.random() < 0.1 else "COMMIT")


def _a_while(random):
    return random.uniform(0, 5 if random.random() < 0.005 else 0.04)


def _statement(random):
    table = random.choice(list(POLLERS))
    recent = f"SELECT id FROM {table} ORDER BY id DESC OFFSET {random.randrange(50)} LIMIT 1"
    recent += " FOR UPDATE SKIP LOCKED"
    statements = [
        f"INSERT INTO {table} (note) SELECT $1 FROM generate_series(1, {random.choice([1, 1, 1, 20])})"
    ]
    if table != "inserted":
        statements.append(
            f"UPDATE {table} SET note = $1, at = now(), version = DEFAULT WHERE id = ({recent})"
        )
    if table == "deleted":
        statements.append(f"DELETE FROM {table} WHERE id = ({recent}) AND note IS DISTINCT FROM $1")
    return random.choice(statements)
