from datetime import UTC, datetime, timedelta
from itertools import count, islice

import pytest
from celery.schedules import crontab_parser
from hypothesis import given, settings
from hypothesis import strategies as st

from agentserver.api.errors import Invalid
from crons.schedule import first_due, next_due, refuse_if_ambiguous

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


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("5-5 * * * *", "5 * * * *"),
        ("0 0 * * MON-MON", "0 0 * * 1"),
        ("0 0 * * MON-1#2", "0 0 * * 1#2"),
        ("0 0 1 FEB-FEB/2 *", "0 0 1 2 *"),
        ("0 0 * * 7-7", "0 0 * * 0"),
        ("0 0 * * 0-7", "0 0 * * *"),
        ("0 0 * * 5-7", "0 0 * * 5,6,0"),
        ("0 0 31-L * *", "0 0 31 * *"),
        ("0 0 31-31 6 MON", "0 0 * 6 1"),
        ("59/15 * * * *", "59 * * * *"),
        ("0 0 1 1 * 9-9 2030-2030", "0 0 1 1 * 9 2030"),
    ],
)
def test_a_range_has_only_the_values_between_its_ends(written, meant):
    assert list(islice(due_times(written), 9)) == list(islice(due_times(meant), 9))


def due_times(expression, moment=NOW):
    while moment := next_due(expression, None, moment):
        yield moment


def due_times_by_celery(expression):
    """Celery parses the fields, and each day is tried in turn."""
    fields = expression.split()
    sizes = [(60, 0), (24, 0), (31, 1), (12, 1), (7, 0)]
    minutes, hours, days, months, weekdays = (
        sorted(crontab_parser(*size).parse(text)) for size, text in zip(sizes, fields, strict=True)
    )
    combine = all if "*" in (fields[2], fields[4]) else any
    for day in (NOW + timedelta(days=number) for number in count()):
        if day.month in months and combine([day.day in days, day.isoweekday() % 7 in weekdays]):
            times = (day.replace(hour=hour, minute=minute) for hour in hours for minute in minutes)
            yield from (moment for moment in times if moment > NOW)


def fields_of(values):
    one, step = st.sampled_from(values), st.sampled_from(["", "/2", "/3", "/5"])
    item = st.one_of(
        one.map(str),
        st.builds("{0}-{0}{1}".format, one, step),
        st.builds("{}-{}{}".format, one, one, step),
    )
    return step.map("*{}".format) | st.lists(item, min_size=1, max_size=3).map(",".join)


VALUES = range(60), range(24), range(1, 29), range(1, 13), [*range(7), "sun", "mon", "fri", "sat"]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.tuples(*map(fields_of, VALUES)).map(" ".join))
def test_a_second_implementation_gives_the_same_times(expression):
    ours, theirs = due_times(expression), due_times_by_celery(expression)
    assert list(islice(ours, 12)) == list(islice(theirs, 12))


def test_six_fields_are_refused_only_if_they_have_two_meanings():
    for clear in ("* * * * * *", "0 9 * * * 30", "0 9 * * MON 0", "0 9 * * * 0 *", "@daily"):
        refuse_if_ambiguous(clear)
    with pytest.raises(Invalid, match=r"ambiguous.*'0 9 \* \* \* 0 \*' if your first"):
        refuse_if_ambiguous("0 0 9 * * *")
