"""Reads of no rows. Only the server can tell whether the grants, the conditions and the start will do."""

from contextlib import aclosing
from dataclasses import replace

from streamer.core.errors import ConfigError, ReshapedError, TableError
from streamer.core.selection import Select
from streamer.detection.plan import Plan
from streamer.detection.span import Span
from streamer.ports.source import Source


async def try_select(source: Source, select: Select) -> None:
    async with aclosing(source.read(replace(select, limit=0))) as pages:
        await anext(pages, None)


async def try_plan(plan: Plan) -> None:
    view, queue = plan.view, plan.queue
    conditions = (*(queue.taken or ()), *(queue.left or ())) if queue else ()
    order = queue.order if queue and not queue.changes else plan.order
    select = view.bound(view.select(*conditions, order=order))
    try:
        await try_select(view.source, select)
    except ReshapedError:
        raise
    except TableError as error:
        if plan.relation.query:
            raise ConfigError(f"The `query` was refused. {error.cause}", _query_advice(plan, error)) from None
        await try_select(view.source, replace(select, conditions=()))  # fails too unless they are at fault
        way_out = error.way_out or "Mend the poller's `where`, `filter` or `value`."
        raise ConfigError(f"The poller's condition was refused. {error.cause}", way_out) from None
    if view.cursor:
        span = Span(plan, None)
        if not span.is_known:
            await span.learn_spelling()
        if plan.settings.start not in ("beginning", "now"):
            span.typed(plan.settings.start)


def _query_advice(plan: Plan, error: TableError) -> str:
    typed = " %%EIO_LAST_POLL%% has its column's type and is not text, so it needs no conversion."
    return (error.way_out or "Mend its SQL, or its `where`.") + (typed if plan.relation.is_templated else "")
