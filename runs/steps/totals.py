"""Usage summed over days, users, assistants and models, for the API and the admin."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

from django.db.models import F, Q, QuerySet, Sum
from django.db.models.functions import TruncMonth

from agentserver.api.errors import Forbidden
from agentserver.auth.callers import Caller
from agentserver.encoding import Json
from runs.steps.models import UsageTotal
from threads import access

PERIODS = ("day", "month")
SUBJECTS = ("user_id", "fairness_group", "assistant_id", "graph_id", "model", "provider")
MEASURES = (
    *("calls", "unpriced_calls", "unmeasured_calls", "input_tokens", "output_tokens"),
    *("cached_tokens", "reasoning_tokens", "cost_usd"),
)

_OF_EVERYONE, _OF_A_GROUP = "usage:all", "usage:group:"
_DEFAULT_DAYS = 30


def visible_to(caller: Caller, user_id: str | None) -> QuerySet[UsageTotal]:
    """The totals that a caller may read. `user_id` is the user that they asked about, if any.

    Totals have no metadata, so a handler's filter cannot apply. A user of the app is therefore
    held to their own, unless a permission gives them more.
    """
    if not (user := caller.user):
        return UsageTotal.objects.all()
    access.searchable(caller, {})  # The handler may still refuse.
    held = [each for each in user.permissions if isinstance(each, str)]
    if _OF_EVERYONE in held:
        return UsageTotal.objects.all()
    groups = [each.removeprefix(_OF_A_GROUP) for each in held if each.startswith(_OF_A_GROUP)]
    if not groups and user_id not in (None, user.identity):
        raise Forbidden(f"Another user's usage needs {_OF_EVERYONE} or {_OF_A_GROUP}NAME.")
    return UsageTotal.objects.filter(Q(user_id=user.identity) | Q(fairness_group__in=groups))


def period(since: date | None, until: date | None, today: date) -> tuple[date, date]:
    """The first and the last day of a report. By default it covers 30 days."""
    until = until or max(today, since or today)
    days_before = min(_DEFAULT_DAYS - 1, (until - date.min).days)
    return since or until - timedelta(days=days_before), until


def overall(rows: QuerySet[UsageTotal]) -> Json:
    return shown(rows.aggregate(**_sums()))


def grouped(rows: QuerySet[UsageTotal], by: Sequence[str]) -> QuerySet:
    """A row for each combination of `by`, for `shown`: in order of time, then the dearest first."""
    periods = [name for name in PERIODS if name in by]
    tokens = F("sum_input_tokens") + F("sum_output_tokens")
    summed = rows.annotate(month=TruncMonth("day")).values(*by).annotate(**_sums())
    return summed.order_by(*periods, "-sum_cost_usd", tokens.desc(), *by)


def shown(row: Json) -> Json:
    """Sums under their public names. If none of the calls has a price, the cost is None, not 0."""
    named = {name.removeprefix("sum_"): value for name, value in row.items()}
    is_unknown = named["calls"] and named["calls"] == named["unpriced_calls"]
    return named | {"cost_usd": None} if is_unknown else named


def _sums() -> dict[str, Any]:
    return {f"sum_{name}": Sum(name, default=0) for name in MEASURES}
