"""The admin's report of tokens and cost, with its chart, the groups' budgets and its CSV."""

from collections import defaultdict
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.utils import timezone

from agentserver.api.errors import BadRequest
from agentserver.console import amounts, audit, display, exports, filters, reading
from agentserver.console.site import page, render
from agentserver.encoding import Json
from assistants.models import Assistant
from runs.queue import limits
from runs.steps import budgets, totals
from runs.steps.models import UsageTotal

VIEW = "run_steps.view_usagetotal"

_TABS = {
    "model": "Model",
    "day": "Day",
    "user_id": "User",
    "fairness_group": "Group",
    "assistant_id": "Assistant",
    "graph_id": "Graph",
}
_EXPORTED = ("day", *totals.SUBJECTS, *totals.MEASURES)
_MOST_ROWS = 100
_MOST_DAILY_BARS = 93
_MOST_YEARS = 10
_MOST_SERIES = 5
_MOST_GROUPS = 10


def _day(label: str) -> forms.DateField:
    widget = forms.DateInput({"type": "date"})
    # Not Django's other formats: 03/04/2026 means two different days.
    return forms.DateField(label=f"{label} (UTC)", widget=widget, input_formats=["%Y-%m-%d"])


class UsageFilters(filters.Filters):
    since = _day("First day")
    until = _day("Last day")
    user_id = forms.CharField(label="User", strip=False)
    fairness_group = forms.CharField(label="Group", strip=False)
    assistant_id = filters.assistant()
    graph_id = forms.CharField(label="Graph")
    model = forms.CharField()
    by = forms.ChoiceField(choices=_TABS.items(), label="Break down by")
    chart = forms.ChoiceField(choices=[("cost", "Cost"), ("tokens", "Tokens")])
    lookups = {"since": "day__gte", "until": "day__lte"}

    def clean(self) -> Json:
        given = self.cleaned_data
        since, until = totals.period(given.get("since"), given.get("until"), timezone.now().date())
        if since > until:
            self.add_error("since", "It is after the last day.")
        elif until.year - since.year > _MOST_YEARS:
            self.add_error("since", f"Choose at most {_MOST_YEARS} years.")
        return given | {"since": since, "until": until, "by": given.get("by") or "model"}

    def by_by(self, rows: QuerySet, _: str) -> QuerySet:
        return rows

    by_chart = by_by  # These two choose how the rows are shown, and not which.


@page("usage/", "usage", VIEW)
def usage(request: HttpRequest) -> HttpResponse:
    chosen = UsageFilters(request.GET)
    report = _report(request, chosen) if chosen.is_valid() else {}
    return render(
        request, "console/usage.html", "Usage", status=chosen.status_code, filters=chosen, **report
    )


@page("usage/export.csv", "export_usage", VIEW)
def export(request: HttpRequest) -> HttpResponseBase:
    """The table's rows, or with `?full` a row for each day, user, assistant and model."""
    if not (chosen := UsageFilters(request.GET)).is_valid():
        raise BadRequest(f"These filters are not valid: {', '.join(chosen.errors)}.")
    given, rows = chosen.cleaned_data, chosen.narrow(UsageTotal.objects.all())
    name = f"usage-{given['since']}-to-{given['until']}"
    audit.record(request, "export", "Usage", f"csv {request.GET.urlencode()}")
    if "full" in request.GET:
        batches = ([_record(vars(row)) for row in batch] for batch in reading.batches(rows, "day"))
        return exports.download(name, "csv", _EXPORTED, batches)
    records = [_record(row) for row in totals.grouped(rows, [given["by"]])]
    return exports.download(name, "csv", (given["by"], *totals.MEASURES), [records])


def _record(row: Json) -> Json:
    cost = (record := totals.shown(row))["cost_usd"]
    return record | {"cost_usd": None if cost is None else f"{cost.normalize():f}"}


def _report(request: HttpRequest, chosen: UsageFilters) -> Json:
    given, rows = chosen.cleaned_data, chosen.narrow(UsageTotal.objects.all())
    by, total = given["by"], totals.overall(rows)
    summed = totals.grouped(rows, [by])
    summed = summed.order_by("-day") if by == "day" else summed
    found = [totals.shown(row) for row in summed[: _MOST_ROWS + 1]]
    labels = _labels(by, [row[by] for row in found])

    def narrowed(value: Any) -> str | None:
        if by == "day":
            return _url(request, since=value, until=value, by="model")
        # The form takes an empty value as no filter.
        return _url(request, **{by: value}, by="day") if value else None

    measure = given["chart"] or ("cost" if total["cost_usd"] else "tokens")
    # The form shows the defaults that were used.
    chosen.data = {
        **request.GET.dict(),
        "since": given["since"],
        "until": given["until"],
        "chart": measure,
    }
    series = {} if by == "day" else labels
    return {
        "total": total,
        "heading": _TABS[by],
        "tabs": [(label, _url(request, by=name), name == by) for name, label in _TABS.items()],
        "rows": [
            row | {"label": labels[row[by]], "url": narrowed(row[by])} for row in found[:_MOST_ROWS]
        ],
        "has_more": len(found) > _MOST_ROWS,
        "chart": _chart(request, rows, given, measure, dict(list(series.items())[:_MOST_SERIES])),
        "budgets": _budgets(given["fairness_group"]),
    }


def _labels(by: str, values: list[Any]) -> dict[Any, str]:
    labels = {value: str(value) or "(none)" for value in values}
    if by == "assistant_id":
        names = dict(Assistant.objects.filter(pk__in=values).values_list("pk", "name"))
        labels = {pk: f"{names.get(pk, '(deleted)')} · {display.short(pk)}" for pk in values}
    return {value: display.clipped(label, display.LONGEST_CELL) for value, label in labels.items()}


def _url(request: HttpRequest, **changes: Any) -> str:
    return display.admin_url("usage", **{**request.GET.dict(), **changes})


def _chart(
    request: HttpRequest, rows: QuerySet, given: Json, measure: str, series: dict[Any, str]
) -> Json:
    """A bar for each day or month. It is split among `series`, and whatever is left."""
    since, until, by = given["since"], given["until"], given["by"]
    unit = "day" if (until - since).days < _MOST_DAILY_BARS else "month"
    days: dict[date, list[date]] = defaultdict(list)
    for day in (since + timedelta(days=n) for n in range((until - since).days + 1)):
        days[day if unit == "day" else day.replace(day=1)].append(day)
    write = amounts.dollars if measure == "cost" else amounts.number

    def amount(row: Json) -> Decimal:
        tokens = row["sum_input_tokens"] + row["sum_output_tokens"]
        return row["sum_cost_usd"] if measure == "cost" else Decimal(tokens)

    wholes = {row[unit]: amount(row) for row in totals.grouped(rows, [unit])}
    named = totals.grouped(rows.filter(**{f"{by}__in": series}), [unit, by]) if series else []
    parts = {(row[unit], row[by]): amount(row) for row in named}
    highest, labels = max(wholes.values(), default=Decimal(0)), [*series.values()]
    labels.append("Other" if series else "All")
    looks = [*range(len(series)), "other" if series else 0]
    bars, drawn = [], set()
    for start, covered in days.items():
        shares = [parts.get((start, value), Decimal(0)) for value in series]
        shares.append(wholes.get(start, Decimal(0)) - sum(shares))
        drawn |= {n for n, share in enumerate(shares) if share > 0}
        bars.append(
            {
                "label": f"{start:%b %d}" if unit == "day" else f"{start:%b %Y}",
                "url": _url(request, since=covered[0], until=covered[-1]),
                "parts": [
                    {
                        "look": look,
                        "text": f"{label}: {write(share)}",
                        "height": 100 * share / highest,
                    }
                    for look, label, share in zip(looks, labels, shares, strict=True)
                    if share > 0 and highest
                ],
            }
        )
    return {
        "title": f"{measure.capitalize()} by {unit}",
        "highest": write(highest),
        "bars": bars,
        "label_every": len(bars) // 8 + 1,
        "legend": [(looks[n], labels[n]) for n in sorted(drawn) if series],
    }


def _budgets(wanted: str) -> list[Json]:
    """The budgets of the chosen group, or of those that have spent the most this month."""
    now, config = timezone.now(), limits.config()
    rows = UsageTotal.objects.filter(day__gte=now.date().replace(day=1))
    if wanted:
        groups = [wanted]
    else:
        if not config.group.has_budget:
            rows = rows.filter(
                fairness_group__in=[g for g, own in config.groups.items() if own.has_budget]
            )
        dearest = totals.grouped(rows, ["fairness_group"])[:_MOST_GROUPS]
        groups = [row["fairness_group"] for row in dearest]
    found = []
    for group in groups:
        for budget in budgets.of(group, now):
            write = amounts.dollars if "cost" in budget.setting else amounts.number
            text = f"{write(budget.used)} of {write(budget.most)}"
            share = min(100, int(100 * budget.used / budget.most))
            found.append({"group": group, "budget": budget, "text": text, "share": share})
    return found
