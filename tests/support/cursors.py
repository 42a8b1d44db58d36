"""The ways to follow a table `t` with the columns `id` and `at`."""

import pytest

BY_ID = {"table": "t", "detect": "increasing", "column": "id"}
BY_TIME = {"table": "t", "detect": "timestamp", "column": "at"}
QUERY = {"query": "SELECT * FROM t WHERE at > '%%EIO_LAST_POLL%%'", "key": ["id"], "column": "at"}
CURSORS = pytest.mark.parametrize(
    "cursor", [BY_ID, BY_TIME, {**QUERY, "detect": "timestamp"}], ids=["id", "time", "query"]
)
