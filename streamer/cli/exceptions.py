"""`streamer exceptions` and `streamer resume`."""

from __future__ import annotations

from base64 import b64encode
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from streamer.cli.common import reports, show, table, with_deployment
from streamer.core.apply.kept import STAND_IN, Kept, Search, Status
from streamer.core.errors import ConfigError, UserError, listing
from streamer.core.names import match_name

if TYPE_CHECKING:
    from streamer.runtime.applying.exceptions import Exceptions
    from streamer.wiring import Deployment

_LOGGED = [status for status in Status if status is not Status.PARKED]
_ID = click.IntRange(1, 2**63 - 1)

_applier_option = click.option("--applier", help="One applier's, in place of every applier's.")
_table_option = click.option("--table", "only", help="One target table's.")


def _choosing(command: Callable[..., None]) -> Callable[..., None]:
    every = click.option("--all", "every", is_flag=True, help="Every open exception.")
    ids = click.argument("ids", nargs=-1, type=_ID, metavar="[ID]...")
    return ids(every(_applier_option(_table_option(command))))


@click.group()
def exceptions() -> None:
    """Work through the events that a target refused."""


@exceptions.command("list")
@_applier_option
@_table_option
@click.option(
    "--status",
    type=click.Choice([*(status.value for status in Status), "all"]),
    default="open",
    show_default=True,
    help="Parked events wait for a constraint, and are not exceptions yet.",
)
@click.option("--limit", type=click.IntRange(1), default=1000, show_default=True, help="The most to print.")
@reports
@with_deployment
async def list_exceptions(
    deployment: Deployment, applier: str | None, only: str | None, status: str, limit: int, as_json: bool
) -> None:
    """List exceptions, oldest first."""
    search = Search(_LOGGED if status == "all" else [Status(status)], with_events=False)
    rows, total = list[dict[str, Any]](), 0
    async for name, _, found in _pages(deployment, applier, only, search):
        rows += [_summary(name, one) for one in found[: limit - len(rows)]]
        total += len(found)
    fields = ("id", "applier", "table", "key", "class", "status", "message")
    lines = [table([field.upper() for field in fields], ([row[field] for field in fields] for row in rows))]
    lines += [f"And {total - len(rows)} more. Raise --limit to see them."] if total > len(rows) else []
    nothing = f"No {'' if status == 'all' else status + ' '}exceptions."
    show(as_json, {"total": total, "exceptions": rows}, "\n".join(lines) if rows else nothing)


@exceptions.command("show")
@click.argument("number", type=_ID, metavar="ID")
@_applier_option
@reports
@with_deployment
async def show_exception(deployment: Deployment, number: int, applier: str | None, as_json: bool) -> None:
    """Print one exception, with its raw event."""
    [(name, _, [one])] = await _by_id(deployment, applier, [number])
    facts = _summary(name, one) | _raw("event_key", one.key) | _raw("event", one.value)
    show(as_json, facts, "\n".join(f"{field.replace('_', ' ')}: {value}" for field, value in facts.items()))


@exceptions.command()
@_choosing
@reports
@with_deployment
async def replay(
    deployment: Deployment,
    ids: tuple[int, ...],
    every: bool,
    applier: str | None,
    only: str | None,
    as_json: bool,
) -> int:
    """Apply exceptions again, under today's policies. A newer change to a row is never overwritten."""
    counts = dict.fromkeys((Status.REPLAYED, Status.SUPERSEDED, Status.DISCARDED, Status.OPEN), 0)
    refused: list[str] = []
    async for _, its, found in _chosen(deployment, ids, every, applier, only):
        for one in await its.replay(found):
            counts[one.status] += 1
            if one.status is Status.OPEN and len(refused) < 10:
                refused.append(f"  {one.id}: {one.message}")
    words = (
        f"{count} {'still open' if status is Status.OPEN else status}" for status, count in counts.items()
    )
    show(
        as_json,
        {status.value: count for status, count in counts.items()},
        "\n".join([", ".join(words) + ".", *refused]),
    )
    return int(bool(refused))


@exceptions.command()
@_choosing
@reports
@with_deployment
async def discard(
    deployment: Deployment,
    ids: tuple[int, ...],
    every: bool,
    applier: str | None,
    only: str | None,
    as_json: bool,
) -> None:
    """Close exceptions without applying them. They stay in the table, marked."""
    count = 0
    async for _, its, found in _chosen(deployment, ids, every, applier, only):
        still_open = [one for one in found if one.status is Status.OPEN]
        await its.discard(still_open)
        count += len(still_open)
    show(as_json, {"discarded": count}, f"{count} discarded.")


@click.command()
@click.argument("applier")
@click.argument("only", metavar="[TABLE]", required=False)
@reports
@with_deployment
async def resume(deployment: Deployment, applier: str, only: str | None, as_json: bool) -> None:
    """Lift a stop, and the suspension of one table or of all. Held events are then applied in order."""
    lifted = await deployment.applier(applier).resume(only)
    what = ([f"applier {applier}"] if lifted["was_stopped"] else []) + [
        f"table {one}" for one in lifted["tables"]
    ]
    text = f"Resumed {listing(what)}: at once if the applier runs, else when it next does."
    show(as_json, lifted, text if what else f"Applier {applier} has no suspension or stop to lift.")


_Page = tuple[str, "Exceptions", list[Kept]]


async def _pages(
    deployment: Deployment, applier: str | None, only: str | None, search: Search
) -> AsyncIterator[_Page]:
    for name in [applier] if applier else deployment.config.appliers:
        its = deployment.applier(name).exceptions
        async for found in its.pages(search):
            if wanted := [one for one in found if only is None or _is_table(only, one.table)]:
                yield name, its, wanted


def _is_table(wanted: str, name: str) -> bool:
    return match_name(wanted, {name, name.rpartition(".")[2]}) is not None


async def _by_id(deployment: Deployment, applier: str | None, ids: Sequence[int]) -> list[_Page]:
    pages = [page async for page in _pages(deployment, applier, None, Search(_LOGGED, ids=sorted(set(ids))))]
    seen = Counter(one.id for _, _, found in pages for one in found)
    if missing := [str(number) for number in ids if number not in seen]:
        raise UserError(f"There is no exception {listing(missing)}.", "See `streamer exceptions list`.")
    if max(seen.values()) > 1:
        raise ConfigError("Several appliers have an exception with that id.", "Name one with --applier.")
    return pages


async def _chosen(
    deployment: Deployment, ids: Sequence[int], every: bool, applier: str | None, only: str | None
) -> AsyncIterator[_Page]:
    if bool(ids) == every or (ids and only):
        raise ConfigError("Give either the ids of exceptions, or --all. --table narrows --all.")
    if every:
        async for page in _pages(deployment, applier, only, Search([Status.OPEN], with_events=False)):
            yield page
    else:
        for page in await _by_id(deployment, applier, ids):
            yield page


def _summary(applier: str, one: Kept) -> dict[str, Any]:
    return {
        "id": one.id,
        "applier": applier,
        "status": one.status.value,
        "logged_at": one.kept_at.isoformat(),
        "table": one.table,
        "key": None if one.row_key[:1] in ("", STAND_IN) else one.row_key,
        "topic": one.partition.topic,
        "partition": one.partition.number,
        "offset": one.offset,
        "class": one.fault,
        "sqlstate": one.sqlstate or None,
        "message": one.message,
    }


def _raw(name: str, data: bytes | None) -> dict[str, str | None]:
    try:
        return {name: None if data is None else data.decode()}
    except UnicodeDecodeError:
        return {name: None, f"{name}_base64": b64encode(data or b"").decode()}
