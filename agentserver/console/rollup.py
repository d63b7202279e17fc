"""Runs by status over time: the rollup that the scheduler keeps, and the chart made from it."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from django.db.models import Count, DateTimeField, F, Func, Max, Sum, Value

from agentserver.console.models import RunTally
from runs.models import RunStatus, Transition

STATUSES = (
    *(RunStatus.SUCCESS.value, RunStatus.INTERRUPTED.value, Transition.ROLLED_BACK),
    *(RunStatus.TIMEOUT.value, RunStatus.ERROR.value),
)
# How far back a chart looks, and the width of its bars.
SPANS = {
    "2h": (timedelta(hours=2), timedelta(minutes=5)),
    "24h": (timedelta(hours=24), timedelta(hours=1)),
    "7d": (timedelta(days=7), timedelta(hours=6)),
}

_STEP = timedelta(minutes=5)
_KEPT = timedelta(days=7)
# A transition is dated when its transaction begins, and seen when it commits.
_LATENESS = timedelta(minutes=1)
_ORIGIN = datetime(2000, 1, 1, tzinfo=UTC)


@dataclass
class Bar:
    """One bar of the chart: the runs that ended in an interval, by status."""

    start: datetime
    end: datetime
    runs: dict[str, int]


def update(now: datetime) -> None:
    """Count the runs that have ended. It starts at the last interval, so it reads little."""
    latest = RunTally.objects.aggregate(latest=Max("start"))["latest"] or now - _KEPT
    since = _floor(min(latest, now - _LATENESS), _STEP)
    ended = Transition.objects.filter(at__gte=since, status__in=STATUSES)
    counts = ended.values("status", start=_binned("at", _STEP)).annotate(runs=Count("*"))
    RunTally.objects.bulk_create(
        [RunTally(**row) for row in counts.order_by("start", "status")],
        update_conflicts=True,
        unique_fields=["start", "status"],
        update_fields=["runs"],
    )
    RunTally.objects.filter(start__lt=now - _KEPT).delete()


def bars(span: str, now: datetime) -> list[Bar]:
    """The chart's bars for one of `SPANS`, oldest first."""
    length, step = SPANS[span]
    starts = [_floor(now, step) - back * step for back in reversed(range(length // step))]
    found = {start: Bar(start, start + step, dict.fromkeys(STATUSES, 0)) for start in starts}
    recent = RunTally.objects.filter(start__gte=starts[0], start__lt=starts[-1] + step)
    for row in recent.values("status", bar=_binned("start", step)).annotate(total=Sum("runs")):
        found[row["bar"]].runs[row["status"]] = row["total"]
    return list(found.values())


def _floor(moment: datetime, step: timedelta) -> datetime:
    return moment - (moment - _ORIGIN) % step


def _binned(column: str, step: timedelta) -> Func:
    arguments = Value(step), F(column), Value(_ORIGIN)
    return Func(*arguments, function="date_bin", output_field=DateTimeField())
