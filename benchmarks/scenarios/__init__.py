"""Every scenario, in the order in which they run and are reported."""

from benchmarks import shapes
from benchmarks.scenarios.actions import BARE_CLIENT, ChainHandOver, HttpAction
from benchmarks.scenarios.applying import COPY_IN, Apply, TableToTable
from benchmarks.scenarios.commands import DiffPass, ReplayExceptions, Tail, Verify
from benchmarks.scenarios.live import Live
from benchmarks.scenarios.polling import COPY_OUT, Poll
from benchmarks.scenarios.service import BARE_PYTHON, Help, QuietTables
from benchmarks.scenarios.workloads import HotKey, Workload

ALL = ("streamer", "confluent", "mq-bridge")
WITH_CONFLUENT = ("streamer", "confluent")
WITH_MQ_BRIDGE = ("streamer", "mq-bridge")
QUEUES = {
    "drain": (shapes.ORDERS, "true", {}),
    "flag": (shapes.FLAGGED, "state = 'new'", {"column": "state", "value": "new", "set": "sent"}),
    "eim": (shapes.INTERFACE_TABLE, "true", {"delete_rows": "successful"}),
    "triggers": (shapes.ORDERS, "true", {}),
}


def _poller(**settings):
    return {"settings": settings}


def _able(shape):
    """Confluent's source leaves out array columns."""
    return WITH_MQ_BRIDGE if shape is shapes.NESTED else ALL


SCENARIOS = (
    Poll(name="poll", contenders=(*ALL, "streamer auto", "debezium", COPY_OUT)),
    Apply(name="apply", contenders=(*ALL, "debezium", COPY_IN)),
    TableToTable(name="table-to-table", contenders=ALL),
    Live(name="latency", contenders=(*WITH_CONFLUENT, "confluent delayed", "debezium")),
    Live(name="live/open-transaction", leaves_transaction_open=True, seconds=430),  # ten minutes in all
    Live(name="live/default-pace", for_latency=False),
    Live(
        name="live/follow", writers=2, rows_a_second=20_000, rows_a_commit=500, seconds=20, for_latency=False
    ),
    *(Poll(name=f"poll/shape/{shape.name}", shape=shape, contenders=_able(shape)) for shape in shapes.SHAPES),
    Poll(name="poll/query", reading={"as_query": True}, contenders=WITH_CONFLUENT),
    *(Poll(name=f"poll/partitions/{count}", partitions=count, contenders=ALL) for count in (1, 12)),
    Poll(name="poll/embedded", partitions=None),
    *(Poll(name=f"poll/format/{form}", reading=_poller(format=form)) for form in ("flat", "connect")),
    Poll(name="poll/source/mysql", engine="mysql", contenders=ALL),
    Poll(name="poll/source/sqlite", engine="sqlite", reading={"cursor": "id"}, contenders=ALL),
    *(
        Poll(
            name=f"poll/source/{kind}",
            engine=kind,
            shape=shapes.FILED,
            scale=scale,
            reading=_poller(detect="diff", key=["id"]),
        )
        for kind, scale in (("csv", 1), ("xlsx", 0.1))
    ),
    Poll(name="poll/method/increasing", reading={"cursor": "id"}, contenders=ALL),
    Poll(name="poll/method/diff", reading=_poller(detect="diff")),
    DiffPass(name="poll/method/diff-unchanged"),
    *(
        Poll(
            name=f"poll/method/{method}",
            shape=shape,
            reading=_poller(detect=method, **more),
            pending=pending,
        )
        for method, (shape, pending, more) in QUEUES.items()
    ),
    *(
        Apply(name=f"apply/workload/{name}", workload=workload, contenders=contenders)
        for name, workload, contenders in (
            ("inserts", Workload("c"), ALL),
            ("updates", Workload("u"), ALL),
            ("deletes", Workload("d"), WITH_CONFLUENT),
            ("mix", Workload("cuucuud"), WITH_CONFLUENT),
            ("hot-key", HotKey(), WITH_CONFLUENT),
        )
    ),
    Apply(name="apply/errors/conflicts", workload=Workload("c" * 99 + "x")),
    Apply(name="apply/errors/bad-rows", workload=Workload("c" * 999 + "b")),
    *(Apply(name=f"apply/errors/all-bad-{n}", workload=Workload("b"), scale=n / 100) for n in (1, 2)),
    *(
        Apply(name=f"apply/shape/{shape.name}", shape=shape, contenders=_able(shape))
        for shape in shapes.SHAPES
    ),
    *(Apply(name=f"apply/format/{form}", reading=_poller(format=form)) for form in ("flat", "connect")),
    Apply(name="apply/embedded", embedded=True),
    Apply(name="apply/target/mysql", engine="mysql", contenders=WITH_CONFLUENT),
    Apply(name="apply/target/sqlite", engine="sqlite"),
    TableToTable(name="table-to-table/embedded", embedded=True),
    Tail(name="command/tail"),
    Tail(name="command/tail-embedded", embedded=True),
    Verify(name="command/verify"),
    ReplayExceptions(name="command/exceptions", workload=Workload("b"), scale=0.01),
    HttpAction(name="action/http", contenders=("streamer", BARE_CLIENT), scale=0.02),
    ChainHandOver(name="action/chain"),
    Help(name="service/help", contenders=("streamer", BARE_PYTHON)),
    Poll(name="service/metrics", contenders=("streamer", "streamer observed")),
    QuietTables(name="service/idle", tables=1),
    QuietTables(name="service/quiet-tables", tables=500),
    QuietTables(name="service/quiet-tables-busy-server", tables=500, busy_server=True),
    Poll(name="size/small/poll", scale=0.0001, contenders=ALL),
    Apply(name="size/small/apply", scale=0.0001, contenders=ALL),
    Poll(name="size/large/poll", scale=10),
    Apply(name="size/large/apply", scale=10),
    DiffPass(name="size/large/diff-unchanged", scale=10),
)
# One of each kind, for the test suite.
QUICK = ("poll", "apply", "table-to-table", "latency", "apply/workload/mix", "service/help")
