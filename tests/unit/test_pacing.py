from types import SimpleNamespace

import pytest

from streamer.detection import pacing


@pytest.mark.parametrize("costs", [[1.0], [0.2] * 50, [10.0, *[0.002] * 200]])
def test_the_scans_of_a_poller_share_one_budget_and_none_starves(monkeypatch, costs):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: clock.now))
    budget = pacing.Budget()
    paces = [budget.pace(str(number)) for number in range(len(costs))]
    runs = [0] * len(costs)

    while clock.now < 20_000:
        clock.now += 2
        for number, pace in enumerate(paces):
            if pace.is_due():
                with pace.working():
                    clock.now += costs[number]
                pace.done()
                runs[number] += 1

    assert 0.04 < sum(map(float.__mul__, costs, runs)) / clock.now < 0.06
    assert min(runs) > 10
    assert runs[-1] > 90
