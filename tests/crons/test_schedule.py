from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentserver.api.errors import Invalid
from crons.schedule import first_due, next_due

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def upcoming(expression, start, count):
    moment, found = datetime.fromisoformat(start), []
    for _ in range(count):
        moment = next_due(expression, "America/New_York", moment)
        found.append(moment.strftime("%d %H:%M"))
    return found


def test_when_clocks_go_back_a_daily_cron_fires_once_and_an_hourly_one_every_hour():
    assert upcoming("30 1 * * *", "2027-11-07T05:00Z", 2) == ["07 05:30", "08 06:30"]
    assert upcoming("30 * * * *", "2027-11-07T05:00Z", 3) == ["07 05:30", "07 06:30", "07 07:30"]
    quarters = upcoming("*/15 * * * *", "2027-11-07T05:20Z", 8)
    assert quarters[1:4] + quarters[-2:] == [
        *("07 05:45", "07 06:00", "07 06:15"),
        *("07 07:00", "07 07:15"),
    ]


def test_a_time_beyond_the_next_change_of_clocks_has_that_days_offset():
    assert upcoming("0 12 15 7,12 *", "2026-12-26T00:00Z", 2) == ["15 16:00", "15 17:00"]


def test_when_clocks_go_forward_a_skipped_time_is_due_at_the_jump():
    assert upcoming("30 2 * * *", "2027-03-14T05:00Z", 2) == ["14 07:00", "15 06:30"]
    assert upcoming("30 * * * *", "2027-03-14T06:00Z", 3) == ["14 06:30", "14 07:30", "14 08:30"]


@pytest.mark.parametrize(
    ("expression", "timezone", "reason"),
    [
        ("61 * * * *", None, "out of range"),
        ("* * * *", None, "columns"),
        ("0 0 31 2 *", None, "matches no date"),
        ("R * * * *", None, "random"),
        ("@daily", "Mars/Olympus", "IANA"),
        ("@daily", "America", "IANA"),
        ("@daily", "../x", "IANA"),
    ],
)
def test_refusal_gives_the_reason(expression, timezone, reason):
    with pytest.raises(Invalid, match=reason):
        first_due(expression, timezone, NOW)


ATOMS = [*"*****?,-/#LW01257", "31", "59", "2030", "mon", "feb", "²"]
FIELD = st.just("*") | st.lists(st.sampled_from(ATOMS), min_size=1, max_size=3).map("".join)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(FIELD, min_size=5, max_size=7).map(" ".join))
def test_any_expression_is_refused_or_due_later(expression):
    try:
        assert first_due(expression, "Europe/Berlin", NOW) > NOW
    except Invalid as refusal:
        assert str(refusal.detail).startswith("schedule: ")
