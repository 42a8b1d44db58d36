"""Which mechanism serves each method, and what it promises."""

from streamer.core.findings import Finding
from streamer.core.messages import topic_glob, varies
from streamer.detection.cursor import Cursor
from streamer.detection.diff import Diff
from streamer.detection.last_run import LastRun
from streamer.detection.plan import BY_RUN_TIME, CURSORS, Plan
from streamer.detection.queue.detector import Queue
from streamer.detection.queue.plan import QueuePlan
from streamer.detection.queue.triggers import Triggers
from streamer.detection.reader import TAIL_ROWS, lookback_of
from streamer.detection.scratch import Scratch
from streamer.detection.stream import Detector, Stream


def detector_for(stream: Stream, scratch: Scratch) -> Detector:
    method, queue = stream.plan.method, stream.plan.queue
    if queue and queue.capture and queue.changes:
        return Triggers(stream, scratch, queue.capture, queue.changes)
    if queue:
        return Queue(stream, scratch, queue)
    if method in CURSORS:
        return Cursor(stream, scratch)
    return LastRun(stream) if method == BY_RUN_TIME else Diff(stream, scratch)


def _queue_guarantee(queue: QueuePlan) -> str:
    how = queue.acknowledgement
    if queue.changes:
        return "every insert, update and delete, once, in order for each key"
    if how is None:
        return "every row that matches at a pass, once, and again when it changes"
    written = "flagged" if how.write.flag else "deleted"
    if how.versioned:
        return f"every waiting row, once, and {written} only after that"
    return (
        f"weaker: every waiting row, {written} only after it is sent, but a crash between the two sends it "
        "again as `r`, because the source has no row versions"
    )


def _needs(plan: Plan) -> str:
    reading = (
        f"SELECT on {'the tables of the query' if plan.relation.query else plan.view.schema.qualified_name}"
    )
    how = plan.queue.acknowledgement if plan.queue else None
    if how is None:
        return reading
    return f"{reading}, and {how.write.grants}" if plan.method == "triggers" else how.write.grants


def guarantee(plan: Plan) -> str:
    if plan.queue:
        return _queue_guarantee(plan.queue)
    if plan.method == BY_RUN_TIME:
        return "weaker: with no `column`, a late commit is missed, and a row written during a run may repeat"
    if plan.method == "diff":
        return "every insert, update and delete that stands at a pass, once"
    rows = "every new row" if plan.method == "increasing" else f"every row whose {plan.order[0]} moves"
    lookback = f"{lookback_of(plan):g} s"
    if plan.facts.unfenced:
        promise = f"weaker: {rows}, once, if it commits within {lookback}, because {plan.facts.unfenced}"
    elif plan.facts.shows_pending:
        promise = (
            f"{rows}, once, however late it commits, if it was written within {lookback} of getting its value"
        )
    elif plan.facts.generated:
        promise = f"{rows}, once, however late it commits"
    else:
        promise = (
            f"{rows}, once, however late it commits, "
            f"if its value was chosen at most {lookback} before its transaction began"
        )
    return promise + ("; sweeps find all other changes, and deletes" if plan.sweeps else "")


def findings(plan: Plan) -> list[Finding]:
    table = "the query" if plan.relation.query else plan.relation.schema.qualified_name
    chosen = plan.method + (f" on {plan.order[0]}" if plan.view.cursor else "")
    chosen += " with a sweep" if plan.view.cursor and plan.sweeps else ""
    promise = guarantee(plan)
    found = [
        Finding("ok", f"{table}: {chosen}" + (f", because {plan.reason}." if plan.reason else ".")),
        Finding("needs", f"{_needs(plan)}."),
        Finding("warning" if promise.startswith("weaker") else "ok", f"{table}: guarantee: {promise}."),
    ]
    if (message := plan.settings.message) and message.topic and varies(message.topic):
        found.append(
            Finding("needs", f"The right to write to, and create, topics {topic_glob(message.topic)}.")
        )
    if plan.relation.note:
        found.append(plan.relation.note)
    if plan.facts.create_index:
        advice = f"{table}: {plan.order[0]} has no index, so each poll reads the whole table."
        found.append(Finding("warning", f"{advice} Run: {plan.facts.create_index};"))
    if plan.view.cursor and not (plan.relation.is_table or plan.sweeps or plan.facts.shows_pending):
        advice = (
            f"{table}: a view or query has no row versions, so the first load relies on the lookback for "
            f"transactions that are open behind its last {TAIL_ROWS:,} rows. Set `sweep` to catch those too."
        )
        found.append(Finding("warning", advice))
    return found
