"""The SQL of PostgreSQL's change tables.

A row is stored as its text, beside its columns' names. So the trigger names no column, and no ALTER TABLE
can make it fail the application's writes.
"""

from streamer.core.capture import FORMAT, WHOLE_HISTORY, Capture
from streamer.databases.postgres.catalog import qualified
from streamer.databases.postgres.connection import quote_name, quote_text

# One field of a row's text, with the character before it.
_FIELD = quote_text('[(,]("(?:[^"]|"")*"|[^,)"]*)')
# The text must mean the same to its reader, whatever the writer's session has set.
_SETTINGS = ("DateStyle = ISO", "IntervalStyle = iso_8601", "extra_float_digits = 3")


def change_table(capture: Capture) -> str:
    return qualified(capture.table.namespace, capture.name)


def table(capture: Capture) -> str:
    return qualified(capture.table.namespace, capture.table.table)


def trigger_names(capture: Capture) -> tuple[str, str]:
    """Triggers fire in the order of their names. Ours must record a change before another reacts to it."""
    return f"!{capture.name}", f"!{capture.name}_truncate"


def _column_names(relation: str) -> str:
    return (
        f"ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = {relation} "
        "AND attnum > 0 AND NOT attisdropped ORDER BY attnum)"
    )


def _function(capture: Capture) -> str:
    insert = f"INSERT INTO {change_table(capture)} (op, names, old, new)"
    copy = quote_text(f"{insert} SELECT 'd', $1, ROW(t.*)::text, NULL FROM ")
    body = f"""
DECLARE
  columns text[] := {_column_names("TG_RELID")};
BEGIN
  IF TG_OP = 'TRUNCATE' THEN
    EXECUTE {copy} || TG_RELID::regclass || ' t' USING columns;
  ELSE
    {insert}
    VALUES (CASE TG_OP WHEN 'INSERT' THEN 'c' WHEN 'UPDATE' THEN 'u' ELSE 'd' END,
            columns, OLD::text, NEW::text);
  END IF;
  RETURN NULL;
END
"""
    quote = "$body$"
    while quote in body:
        quote = quote[:-1] + "_$"
    # As its owner, so that the application needs no grant on the change table.
    return (
        f"CREATE OR REPLACE FUNCTION {change_table(capture)}() RETURNS trigger LANGUAGE plpgsql\n"
        "SECURITY DEFINER SET search_path = pg_catalog, pg_temp\n"
        f"{' '.join(f'SET {setting}' for setting in _SETTINGS)}\nAS {quote}{body}{quote}"
    )


def installation(capture: Capture, with_rows: bool, reader: str) -> list[str]:
    changes, watched = change_table(capture), table(capture)
    on_rows, on_truncate = map(quote_name, trigger_names(capture))
    statements = [
        f"CREATE TABLE IF NOT EXISTS {changes} (\n"
        "  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,\n"
        f"  format smallint NOT NULL DEFAULT {FORMAT},\n"
        "  op text NOT NULL, names text[], old text, new text)",
        f"GRANT SELECT, DELETE ON {changes} TO {quote_name(reader)}",
        _function(capture),
        f"REVOKE ALL ON FUNCTION {changes}() FROM PUBLIC",
        *(f"DROP TRIGGER IF EXISTS {name} ON {watched}" for name in (on_rows, on_truncate)),
        f"CREATE TRIGGER {on_rows} AFTER INSERT OR UPDATE OR DELETE ON {watched}\n"
        f"FOR EACH ROW EXECUTE FUNCTION {changes}()",
        f"CREATE TRIGGER {on_truncate} BEFORE TRUNCATE ON {watched}\n"
        f"FOR EACH STATEMENT EXECUTE FUNCTION {changes}()",
    ]
    if with_rows:  # CREATE TRIGGER keeps writers out until the commit
        names = _column_names(f"{quote_text(watched)}::regclass")
        statements += [
            *(f"SET LOCAL {setting}" for setting in _SETTINGS),
            f"INSERT INTO {changes} (op) VALUES ('{WHOLE_HISTORY}')",
            f"INSERT INTO {changes} (op, names, new)\nSELECT 'r', {names}, ROW(t.*)::text FROM {watched} t",
        ]
    return statements


def removal(capture: Capture) -> list[str]:
    return [
        *(f"DROP TRIGGER IF EXISTS {quote_name(one)} ON {table(capture)}" for one in trigger_names(capture)),
        f"DROP FUNCTION IF EXISTS {change_table(capture)}()",
        f"DROP TABLE IF EXISTS {change_table(capture)}",
    ]


def origin(capture: Capture) -> str:
    """The change table `c`, with its rows parsed as `r.old` and `r.new`."""
    names = f"ARRAY[{', '.join(map(quote_text, capture.table.names))}]"

    def parsed(side: str) -> str:
        # From before a change of columns, or from a partition that has them in another order.
        rearranged = (
            "(SELECT '(' || string_agg(coalesce(stored.field[1], ''), ',' ORDER BY wanted.place) || ')' "
            f"FROM unnest({names}) WITH ORDINALITY AS wanted (name, place) "
            f"LEFT JOIN regexp_matches(c.{side}, {_FIELD}, 'g') WITH ORDINALITY AS stored (field, place) "
            "ON c.names[stored.place] = wanted.name)"
        )
        text = f"CASE WHEN c.{side} IS NULL OR c.names = {names} THEN c.{side} ELSE {rearranged} END"
        return f"({text})::{table(capture)} AS {side}"

    # OFFSET 0 keeps the planner from parsing the row again for each column.
    return f"{change_table(capture)} c, LATERAL (SELECT {parsed('old')}, {parsed('new')} OFFSET 0) r"
