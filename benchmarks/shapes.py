"""The tables that are moved. Each value is a PostgreSQL expression of the row's number `n`, so a row can
be made again at any time to check an output against."""

from dataclasses import dataclass, replace

FIRST_UPDATE = "timestamptz '2026-03-01 00:00+00'"
UPDATE_STEP_SECONDS = 1.001003
# PostgreSQL's types as other engines spell them, where they differ.
_SPELLINGS = {
    "postgres": {},
    "mysql": {"timestamp": "datetime(6)", "timestamptz": "datetime(6)"},
    "sqlite": {"bigint": "integer", "numeric(12, 2)": "text", "timestamp": "text", "timestamptz": "text"},
}


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    value: str
    nullable: bool = False


@dataclass(frozen=True)
class Shape:
    """Every shape numbers its rows in `id` and orders them by `updated_at`.

    `weight` is about how many orders one of its rows is worth: a run takes that many times fewer.
    """

    name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ("id",)
    weight: int = 1
    index: str = "updated_at, id"

    @property
    def names(self):
        return [column.name for column in self.columns]

    def having(self, *columns, **changes):
        """With these columns added, or put in place of those of the same name."""
        merged = {column.name: column for column in (*self.columns, *columns)}
        return replace(self, columns=tuple(merged.values()), **changes)

    def create(self, table, engine):
        columns = ", ".join(
            f"{column.name} {_SPELLINGS[engine].get(column.type, column.type)}"
            + ("" if column.nullable else " NOT NULL")
            for column in self.columns
        )
        return f"CREATE TABLE {table} ({columns}, PRIMARY KEY ({', '.join(self.key)}))"

    def select(self, numbers):
        """The rows whose numbers the set-returning SQL `numbers` gives."""
        values = ", ".join(f"({column.value})::{column.type} AS {column.name}" for column in self.columns)
        return f"SELECT {values} FROM {numbers} AS n"

    def first(self, rows):
        return self.select(f"generate_series(1, {rows})")


def _below(limit, seed):
    return f"abs(hashint8extended(n, {seed}) % {limit})"


def _shape(name, *columns, **options):
    updated_at = Column(
        "updated_at", "timestamptz", f"{FIRST_UPDATE} + n * interval '{UPDATE_STEP_SECONDS} s'"
    )
    return Shape(name, (Column("id", "bigint", "n"), *columns, updated_at), **options)


_NOTE = r"""CASE WHEN n % 97 = 0 THEN E'Leave it with "Renée"\nsecond floor'
    ELSE 'collect at depot ' || md5((-n)::text) END"""
ORDERS = _shape(
    "orders",
    Column("customer_id", "integer", _below(100_000, 1)),
    Column("sku", "varchar(24)", "'SKU-' || upper(substr(md5(n::text), 1, 10))"),
    Column("quantity", "integer", f"1 + {_below(20, 2)}"),
    Column("price", "numeric(12, 2)", f"{_below(500_000, 3)} / 100.0"),
    Column("weight", "double precision", f"{_below(80_000, 4)} / 1000.0", nullable=True),
    Column("paid", "boolean", f"{_below(5, 5)} > 0"),
    Column("note", "text", f"CASE WHEN n % 5 > 0 THEN {_NOTE} END", nullable=True),
    Column("created_at", "timestamp", "timestamp '2026-03-01' + n * interval '1.001 s'"),
)
NARROW = _shape("narrow", Column("quantity", "integer", _below(1000, 1)))
_WIDE_KINDS = (
    ("integer", lambda seed: _below(1_000_000, seed)),
    ("text", lambda seed: f"'item ' || {_below(1_000_000, seed)}"),
    ("numeric(12, 2)", lambda seed: f"{_below(500_000, seed)} / 100.0"),
)
WIDE = _shape(
    "wide",
    *(Column(f"c{seed}", kind, value(seed)) for seed, (kind, value) in enumerate(_WIDE_KINDS * 66)),
    weight=20,
)
_PARAGRAPH = r"""E'"' || md5((n * 200 + line)::text) || E'"\tC:\\été\\' || line || E'\r\n'"""
LONG_TEXT = _shape(
    "long_text",
    Column("body", "text", f"SELECT string_agg({_PARAGRAPH}, '') FROM generate_series(1, 200) AS line"),
    weight=40,
)
NESTED = _shape(
    "nested",
    Column(
        "document", "jsonb", f"jsonb_build_object('n', n, 'note', {_NOTE}, 'sizes', ARRAY[n % 7, n % 11])"
    ),
    Column("numbers", "integer[]", f"ARRAY[{_below(1000, 1)}, {_below(1000, 2)}, {_below(1000, 3)}]"),
    Column("tags", "text[]", "ARRAY['plain', 'with space', 'with, comma', left(md5(n::text), 8)]"),
)
UUID_KEY = ORDERS.having(Column("code", "uuid", "md5(n::text)"), name="uuid_key", key=("code",))
COMPOSITE_KEY = ORDERS.having(name="composite_key", key=("id", "sku", "customer_id"))
SHAPES = (NARROW, WIDE, LONG_TEXT, NESTED, UUID_KEY, COMPOSITE_KEY)

FLAGGED = ORDERS.having(Column("state", "text", "'new'"), name="flagged", index="state, id")
INTERFACE_TABLE = ORDERS.having(Column("if_row_stat", "text", "'IMPORTED'"), name="interface_table")
# A file cannot tell a missing note from an empty one.
FILED = ORDERS.having(Column("note", "text", _NOTE), name="filed")
