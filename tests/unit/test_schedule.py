from datetime import datetime

import pytest

from streamer.core.retry import Retry
from streamer.core.schedule import parse_duration, parse_schedule


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("200ms", 0.2), ("5", 5), ("0", 0), ("1.5s", 1.5), ("10 min", 600), ("1h30m", 5400), ("7d", 604_800)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text",
    [
        "",
        "0s",
        "-1s",
        "1M",
        "soon",
        "nan",
        "1e9",
        "999999d",
        "61 * * * *",
        "0 0 30 2 *",
        "CRON_TZ=Mars @daily",
    ],
)
def test_malformed_schedules_are_refused(text):
    with pytest.raises(ValueError, match=r"^(must|names) "):
        parse_schedule(text)


@pytest.mark.parametrize(
    ("line", "now", "due"),
    [
        ("0 2 * * *", "2026-01-01T01:59:30.5Z", "2026-01-01T02:00Z"),
        ("0 2 * * *", "2026-01-01T02:00Z", "2026-01-02T02:00Z"),
        ("*/5 * * * * *", "2026-01-01T00:00:06Z", "2026-01-01T00:00:10Z"),
        ("@daily", "2026-01-01T12:00Z", "2026-01-02T00:00Z"),
        # The night that the clocks go back has 02:30 twice, and the line is due only at the first.
        ("CRON_TZ=Europe/Paris 30 2 * * *", "2026-10-25T02:31+02:00", "2026-10-26T02:30+01:00"),
    ],
)
def test_a_cron_line_waits_for_its_next_time(line, now, due):
    now, due = (datetime.fromisoformat(text).timestamp() for text in (now, due))
    assert parse_schedule(line).wait(now) == due - now


def test_retry_waits_double_up_to_their_limit_and_stay_there():
    assert [Retry().delay(failures) for failures in (1, 2, 3, 4, 5, 10**6)] == [5, 10, 20, 40, 60, 60]
    assert Retry(double=False).delay(9) == 5
    assert Retry(interval=120).delay(3) == 120


def test_max_counts_retries():
    assert [Retry(max=most).allows(2) for most in (0, 1, 2, -1)] == [False, False, True, True]
