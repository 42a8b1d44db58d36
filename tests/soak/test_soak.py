import pytest

from tests.soak.checker import Verdict
from tests.soak.run import Soak

OLD, ONE, TWO, GONE = (
    {"id": key, "version": version, "note": "a"} for key, version in ((1, 1), (1, 2), (2, 3), (3, 4))
)
DELETE = {"op": "d", "before": {"id": 3}, "after": None}


def reads(*rows):
    return [{"op": "r", "after": row} for row in rows]


RIGHT = {
    "source": [ONE, TWO],
    "events": [*reads(OLD, ONE, TWO, GONE), DELETE],
    "target": [ONE, TWO],
    "applied": [(1, 1), (1, 2), (2, 3)],
}
LOG, TARGET = "t in the log", "t in the target"


@pytest.mark.parametrize(
    ("planted", "expected"),
    [
        ({}, Verdict()),
        ({"events": reads(ONE)}, Verdict(lost=[(LOG, 2)])),
        ({"events": reads(ONE, OLD, TWO)}, Verdict(lost=[(LOG, 1)])),
        ({"events": reads(ONE, TWO, GONE)}, Verdict(lost=[(LOG, 3)])),
        ({"events": reads(ONE, TWO, TWO)}, Verdict(repeated=[(LOG, 2)])),
        ({"events": [*RIGHT["events"], DELETE]}, Verdict(repeated=[(LOG, 3)])),
        ({"events": reads(ONE, TWO | {"note": "b"})}, Verdict(changed=[(LOG, 2)])),
        ({"target": [TWO]}, Verdict(lost=[(TARGET, 1)])),
        ({"applied": [(1, 2), (1, 2)]}, Verdict(repeated=[(TARGET, 1)])),
        ({"target": [ONE, TWO | {"note": None}]}, Verdict(changed=[(TARGET, 2)])),
    ],
)
def test_the_checker_names_a_planted_loss_repeat_or_changed_value(planted, expected):
    verdict = Verdict()

    verdict.check("t", **RIGHT | planted)

    assert verdict == expected


@pytest.mark.timeout(400)
async def test_a_short_soak_loses_and_repeats_nothing():
    async with Soak(seed=1, on_kafka=True) as soak:
        outcome = await soak.run(most_faults=6, seconds=40)

    assert outcome.events > 100
    assert outcome.verdict == Verdict()
