"""The real Debezium as the source of an applier, and its JDBC sink as the consumer of a poller."""

import asyncio
import secrets

import asyncpg

from tests.servers.connect import (
    Connect,
    converters,
    debezium_sink,
    debezium_sink_plugin,
    debezium_source,
    debezium_source_plugin,
)
from tests.support.debezium_types import EXTREME, PLAIN, PREREQUISITES, TYPES, create, insert, texts
from tests.support.waiting import eventually

LARGE = secrets.token_hex(8000)


async def test_debezium_events_of_every_type_and_op_make_a_copy(kafka_project, kafka, postgres, new_database):
    project = kafka_project
    await postgres.execute(
        PREREQUISITES + create("every") + insert("every", 1, PLAIN) + insert("every", 2, EXTREME)
    )
    # Each case: what Debezium is told, what the applier is told, and whether the table is there already.
    cases = {
        "schemas": ({}, {}, True),
        "bare": (converters(schemas=False), {"decode": {"decimals": "base64", "timestamps": "us"}}, True),
        "created": ({}, {}, False),
    }
    targets, connectors, appliers = {}, {}, {}
    for case, (capture, settings, has_table) in cases.items():
        prefix = f"{project.name}_{case}"
        targets[case] = await new_database("postgres")
        await targets[case].execute(PREREQUISITES + create("every") * has_table)
        connectors[prefix] = debezium_source(postgres.url, prefix) | capture | {"skipped.operations": "none"}
        appliers[case] = {"connection": case, "topics": [f"{prefix}.*"], "truncate": "apply", **settings}
    project.configure(connections={case: target.url for case, target in targets.items()}, appliers=appliers)

    async def copies_match():
        for case, target in targets.items():
            # A created table has the type that Debezium shows: JSON for an hstore, a boolean for a bit.
            types = [name for name in TYPES if case != "created" or name not in ("hstore", "bit(1)")]
            expected = await texts(postgres, "every", types)
            await eventually(
                lambda target=target, types=types: worker.check() or texts(target, "every", types),
                expected,
                ignoring=(OSError, asyncpg.UndefinedTableError),
            )

    plugin = await asyncio.to_thread(debezium_source_plugin)
    with Connect(kafka, [plugin], connectors) as worker:
        applying = project.start("apply")
        await copies_match()
        await postgres.execute(insert("every", 3, PLAIN) + insert("every", 4, EXTREME))
        await postgres.execute(
            f"""
            INSERT INTO every (id) VALUES (5);
            UPDATE every SET id = 20 WHERE id = 2;
            DELETE FROM every WHERE id = 1;
            SELECT pg_logical_emit_message(true, 'note', 'not a row');
            UPDATE every SET text = '{LARGE}', bytea = '{LARGE}', jsonb = '"{LARGE}"',
                "text[]" = '{{{LARGE}}}',
                hstore = 'a=>{LARGE}',
                "uuid[]" = ARRAY(SELECT gen_random_uuid() FROM generate_series(1, 900)),
                "integer[]" = ARRAY(SELECT (random() * 2e9)::int FROM generate_series(1, 4000))
            WHERE id = 3;
            """
        )
        await postgres.execute(
            "UPDATE every SET integer = 8 WHERE id = 3"
        )  # sends a mark for each large value
        await copies_match()
        await postgres.execute("TRUNCATE every;" + insert("every", 6, PLAIN))
        await copies_match()
        await applying.stop()

    for target in targets.values():
        assert await target.rows("SELECT * FROM streamer_exceptions") == []


# The sink asks the driver for an array type under a name with a size in it, which does not exist.
BEYOND_THE_SINK = ("numeric(6,2)[]", "timestamp[]")


async def test_the_debezium_jdbc_sink_builds_a_copy_from_the_connect_format(
    kafka_project, kafka, postgres, new_database
):
    project, target = kafka_project, await new_database("postgres")
    types = [name for name in TYPES if name not in BEYOND_THE_SINK]
    # The types that the sink chooses for a table of its own are too narrow for the extreme values.
    tables = {"created": PLAIN, "declared": EXTREME}
    await postgres.execute(PREREQUISITES)
    await target.execute(PREREQUISITES + create("declared", types))
    for table, which in tables.items():
        rows = [
            insert(table, 1, PLAIN, types),
            insert(table, 2, PLAIN, types),
            insert(table, 3, which, types),
        ]
        await postgres.execute(create(table, types) + "".join(rows))
    poller = {"connection": "shop", "tables": list(tables), "detect": "diff", "format": "connect"}
    project.configure(connections={"shop": postgres.url}, pollers={project.name: poller})
    await project.run("poll", "--once")
    for table in tables:
        await postgres.execute(
            f"DELETE FROM {table} WHERE id = 1; UPDATE {table} SET text = 'changed' WHERE id = 2;"
            f"INSERT INTO {table} (id) VALUES (4)"
        )
    await project.run("poll", "--once")

    sinks = {}
    for table in tables:
        sink = sinks[f"{project.name}-{table}"] = debezium_sink(
            target.url, f"{project.name}.public.{table}", table
        )
        sink["connection.url"] += "?stringtype=unspecified"
    plugin = await asyncio.to_thread(debezium_sink_plugin)
    with Connect(kafka, [plugin], sinks) as worker:
        for table in tables:
            await eventually(
                lambda table=table: worker.check() or texts(target, table, types),
                await texts(postgres, table, types),
                ignoring=(OSError, asyncpg.UndefinedTableError),
            )
