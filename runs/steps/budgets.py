"""Refusing a run when its group has used up its budget for the day or the month."""

import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

from cachetools import TTLCache, cached
from django.db.models import F, Sum
from rest_framework.exceptions import Throttled

from agentserver.telemetry import metrics
from runs.queue import limits
from runs.steps.models import UsageTotal

Spent = dict[str, Decimal]
"""By measure: `tokens` and `cost_usd`."""


@dataclass(frozen=True)
class Budget:
    """One of a group's budgets, as it stands."""

    setting: str
    most: Decimal
    used: Decimal
    resets_at: datetime

    @property
    def is_used_up(self) -> bool:
        return self.used >= self.most


def check(groups: Iterable[str], now: datetime) -> None:
    """Raise 429 if one of the groups has used up a budget. It locks nothing."""
    spent = [(each, group) for group in set(groups) for each in of(group, now) if each.is_used_up]
    if spent:
        budget, group = max(spent, key=lambda pair: pair[0].resets_at)
        metrics.budget_refusals.add(budget.setting)
        refusal = (
            f"The group {group!r} has used up its budget ({budget.setting} is {budget.most:f}). "
            f"It resets at {budget.resets_at:%Y-%m-%dT%H:%M:%SZ}."
        )
        raise Throttled(math.ceil((budget.resets_at - now).total_seconds()), refusal)


def of(group: str, now: datetime) -> list[Budget]:
    """The group's budgets. If it has none, nothing is read."""
    if not (settings := limits.config().budgets_of_group(group)):
        return []
    today = now.astimezone(UTC).date()
    of_today = _spent(group, today, today)
    budgets = []
    for setting, most in settings.items():
        measure, _, period = setting.removeprefix("max_").partition("_per_")
        used, resets_on = of_today[measure], today + timedelta(days=1)
        if period == "month":
            used += _spent_earlier_this_month(group, today)[measure]
            resets_on = (today.replace(day=28) + timedelta(days=4)).replace(day=1)
        resets_at = datetime.combine(resets_on, time.min, UTC)
        budgets.append(Budget(setting, Decimal(most), used, resets_at))
    return budgets


# A past day changes only if a call that ended just before midnight is stored after it.
@cached(TTLCache(maxsize=10_000, ttl=300), lock=threading.Lock())
def _spent_earlier_this_month(group: str, today: date) -> Spent:
    return _spent(group, today.replace(day=1), today - timedelta(days=1))


def _spent(group: str, first: date, last: date) -> Spent:
    rows = UsageTotal.objects.filter(fairness_group=group, day__range=(first, last))
    tokens = Sum(F("input_tokens") + F("output_tokens"), default=0)
    sums = rows.aggregate(tokens=tokens, cost_usd=Sum("cost_usd", default=0))
    return {measure: Decimal(amount) for measure, amount in sums.items()}
