"""Installing and removing the triggers of a poller's tables."""

from dataclasses import dataclass

from streamer.core.capture import Capture
from streamer.core.errors import ConfigError, UserError
from streamer.detection.plan import key_of, no_key
from streamer.detection.queue.plan import capture_of, refuse_start
from streamer.ports.source import Source
from streamer.runtime.polling.tables import Polled


@dataclass(frozen=True)
class Script:
    """What to run for one table."""

    table: str
    change_table: str
    waiting: int | None  # changes not yet sent, or None if there is no change table
    statements: list[str]


async def scripts(source: Source, tables: list[Polled], removing: bool) -> list[Script]:
    """Removal takes every table, since its config may already name another method."""
    writer, found = await source.writer(), []
    for polled in tables:
        if polled.table is None or not (removing or polled.settings.detect == "triggers"):
            continue
        capture = await _capture(source, polled, removing)
        waiting = await writer.backlog(capture)
        if removing:
            statements = await writer.removal(capture)
        else:
            with_rows = waiting is None and polled.settings.start == "beginning"
            statements = await writer.installation(capture, with_rows)
        found.append(Script(str(polled), capture.name, waiting, statements))
    if not found:
        raise ConfigError("The poller has no table with `detect: triggers`.", "Set that in the config first.")
    return found


async def _capture(source: Source, polled: Polled, removing: bool) -> Capture:
    assert polled.table
    relation = await source.describe(polled.table)
    if removing:
        return Capture(polled.poller, relation.schema, ())
    refuse_start(polled.settings.start, relation.schema, takes_rows=False)
    capture = capture_of(relation, key_of(relation.schema, polled.settings), polled.poller)
    if not capture.key:
        raise no_key(relation)
    return capture


async def carry_out(source: Source, scripts: list[Script]) -> None:
    writer = await source.writer()
    for script in scripts:
        try:
            await writer.run(script.statements)
        except UserError as error:
            raise UserError(
                f"The triggers on {script.table} were left as they were. {error.cause}",
                "Have the table's owner run the SQL that `streamer triggers print` gives.",
            ) from None


def refuse_losing_changes(scripts: list[Script]) -> None:
    for script in scripts:
        if script.waiting:
            raise UserError(
                f"{script.waiting} recorded changes of {script.table} are not yet sent. Nothing was removed.",
                "Send them with `streamer poll --once`, or drop them with --force.",
            )
