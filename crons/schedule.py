"""When a cron expression is next due."""

import re
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from croniter import CroniterBadDateError, croniter

from agentserver.core.errors import Invalid

_RANDOM_FIELD = re.compile(r"(^|[\s,])r", re.IGNORECASE)


def first_due(expression: str, timezone: str | None, after: datetime) -> datetime:
    """As `next_due`, but a schedule that never comes is refused."""
    if due := next_due(expression, timezone, after):
        return due
    raise Invalid(f"schedule: {expression!r} matches no date in the next 50 years")


def next_due(expression: str, timezone: str | None, after: datetime) -> datetime | None:
    """The first due time strictly later than `after`, in UTC."""
    if _RANDOM_FIELD.search(expression):
        raise Invalid("schedule: random fields (R) are not supported")
    start = after.astimezone(zone(timezone))
    try:
        times = croniter(expression, start)
        due = times.get_next(datetime)
        # When clocks go back, a schedule that names its hours is not due again in the repeat.
        while due.astimezone(UTC).astimezone(start.tzinfo).fold and times.expanded[1] != ["*"]:
            due = times.get_next(datetime)
    except CroniterBadDateError:
        return None
    except ValueError as error:
        raise Invalid(f"schedule: {error}") from None
    return due.astimezone(UTC)


def zone(name: str | None) -> tzinfo:
    try:
        return ZoneInfo(name) if name else UTC
    except (KeyError, ValueError, OSError):
        raise Invalid(f"timezone: {name!r} is not an IANA time zone") from None
