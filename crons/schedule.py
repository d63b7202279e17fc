"""When a cron expression is next due."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from croniter import CroniterBadDateError, croniter

from agentserver.api.errors import Invalid
from crons import ranges

_RANDOM_FIELD = re.compile(r"(^|[\s,])r", re.IGNORECASE)


def first_due(expression: str, timezone: str | None, after: datetime) -> datetime:
    """The first due time after `after`. A schedule that is never due is refused."""
    if due := next_due(expression, timezone, after):
        return due
    raise Invalid(f"schedule: {expression!r} matches no date in the next 50 years")


def refuse_if_ambiguous(expression: str) -> None:
    """Refuse six fields that mean another schedule where, as in Quartz, seconds come first."""
    if len(fields := expression.split()) != 6:
        return
    ours, theirs = " ".join(fields), " ".join([*fields[1:], fields[0]])
    if (other := _meaning(theirs)) is None or _meaning(ours) == other:
        return
    raise Invalid(
        f"schedule: {expression!r} is ambiguous, since some programs put the seconds first. Here "
        f"the order is minute, hour, day, month, weekday, second, year. Write '{theirs} *' if "
        f"your first field is the seconds, or '{ours} *' if your last one is"
    )


def _meaning(expression: str) -> object:
    try:
        return croniter.expand(ranges.spelt_out(expression))
    except ValueError:
        return None


def next_due(expression: str, timezone: str | None, after: datetime) -> datetime | None:
    """The first due time strictly later than `after`, in UTC."""
    if _RANDOM_FIELD.search(expression):
        raise Invalid("schedule: random fields (R) are not supported")
    try:
        return _next_due(ranges.spelt_out(expression), after, zone(timezone))
    except CroniterBadDateError:
        by_weekday = _by_weekday_alone(expression)
        return next_due(by_weekday, timezone, after) if by_weekday else None
    except ValueError as error:
        raise Invalid(f"schedule: {error}") from None


def _by_weekday_alone(expression: str) -> str | None:
    """The schedule without its days. Older croniters give up on "31 June, or any Monday"."""
    match ranges.spelt_out(expression).split():
        case [minute, hour, day, month, weekday, *rest] if day != "*":
            if weekday not in ("*", "?") and not re.search("[#l]", weekday):
                return " ".join([minute, hour, "*", month, weekday, *rest])
    return None


def _next_due(expression: str, after: datetime, where: tzinfo) -> datetime:
    """Find the next due time across daylight saving changes.

    Croniter is asked only about wall-clock times, since some versions get zones wrong.
    """
    local = after.astimezone(where)
    clock = croniter(expression, local.replace(tzinfo=None))
    if clock.expanded[1] != ["*"]:
        # When clocks go back, a schedule that names its hours is not due again in the repeat.
        while (due := _in_utc(clock.get_next(datetime), where)) <= after:
            pass
        return due
    walls = [clock.get_next(datetime)]
    if repeat := local.replace(fold=1).astimezone(UTC) - local.replace(fold=0).astimezone(UTC):
        walls.append(croniter(expression, local.replace(tzinfo=None) - repeat).get_next(datetime))
    moments = (
        wall.replace(tzinfo=where, fold=fold).astimezone(UTC) for wall in walls for fold in (0, 1)
    )
    return min(moment for moment in moments if moment > after)


def _in_utc(wall: datetime, where: tzinfo) -> datetime:
    """Convert a wall-clock time to UTC. One that the clocks skip becomes the moment of the jump."""
    while True:
        moment = wall.replace(tzinfo=where).astimezone(UTC)
        if moment.astimezone(where).replace(tzinfo=None) == wall:
            return moment
        wall = wall.replace(second=0) + timedelta(minutes=1)


def zone(name: str | None) -> tzinfo:
    try:
        return ZoneInfo(name) if name else UTC
    except (KeyError, ValueError, OSError):
        raise Invalid(f"timezone: {name!r} is not an IANA time zone") from None
