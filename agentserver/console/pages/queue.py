"""The admin's view of the queue by graph and by group, where staff pause and resume them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime

from django import forms
from django.db import transaction
from django.db.models import Count, Min, Q
from django.db.models.functions import Now
from django.http import HttpRequest, HttpResponse

from agentserver import project
from agentserver.api.errors import Conflict, Invalid
from agentserver.console import audit, display, filters
from agentserver.console.actions import ActionResult, action
from agentserver.console.site import page, render
from runs import wakeups
from runs.models import Pause, Run, RunStatus
from runs.queue import overview, survey
from runs.queue.policy import Hindrance
from runs.queue.priority import LONGEST_GROUP

_MOST_GROUPS = 50
_STATES = {
    Hindrance.GRAPH_PAUSED: "paused",
    Hindrance.GROUP_PAUSED: "paused",
    Hindrance.GRAPH_FULL: "at limit",
    Hindrance.GROUP_FULL: "at limit",
    None: "active",
}


class GroupSearch(filters.Filters):
    group = forms.CharField(max_length=LONGEST_GROUP)


class PauseForm(forms.Form):
    kind = forms.ChoiceField(choices=Pause.Kind)
    name = forms.CharField(max_length=LONGEST_GROUP, strip=False)


@dataclass
class Row:
    """A graph or a group."""

    name: str
    state: str
    running: int
    limit: int | None
    url: str
    pending: int = 0
    oldest: datetime | None = None


@page("queue/", "queue", "runs.view_run")
def queue(request: HttpRequest) -> HttpResponse:
    search, served = GroupSearch(request.GET), overview.Served()
    now = survey.read(counts=True).conditions

    def graph(name: str) -> Row:
        hindrance, url = now.of_graph(name), _pending_url(graph_id=name)
        state = _STATES[hindrance] if hindrance or name in served else "no worker"
        return Row(name, state, now.graphs[name].running, now.limits.running_in_graph(name), url)

    def group(name: str) -> Row:
        state, url = _STATES[now.of_group(name)], _pending_url(fairness_group=name)
        return Row(name, state, now.groups[name].running, now.limits.running_in_group(name), url)

    graphs = _rows("graph_id", graph, {*project.current().graphs, *now.graphs, *now.paused_graphs})
    if search.is_valid() and (wanted := search.cleaned_data["group"]):
        groups = _rows("fairness_group", group, [wanted], Q(fairness_group=wanted))
    else:
        busiest = sorted(now.groups, key=lambda name: -now.groups[name].running)[:_MOST_GROUPS]
        groups = _rows("fairness_group", group, {*busiest, *now.paused_groups})
    return render(
        *(request, "console/queue.html", "Queue"),
        status=search.status_code,
        lead="A pause keeps runs from starting. They are still accepted, and running ones go on.",
        sections=[("graph", graphs), ("group", groups)],
        filters=search,
    )


def _rows(
    column: str, row: Callable[[str], Row], names: Iterable[str], among: Q | None = None
) -> list[Row]:
    """Rows for the names, and for those that have the most pending runs."""
    rows = {name: row(name) for name in names}
    pending = Run.objects.filter(among or Q(), status=RunStatus.PENDING).exclude(**{column: None})
    due = Min("due_at", filter=Q(due_at__lte=Now()))
    counted = pending.values_list(column).annotate(runs=Count("*"), due=due).order_by("-runs")
    for name, runs, oldest in {*counted[:_MOST_GROUPS], *counted.filter(**{f"{column}__in": rows})}:
        rows[name] = rows.get(name) or row(name)
        rows[name].pending, rows[name].oldest = runs, oldest
    return sorted(rows.values(), key=lambda each: (-each.pending, -each.running, each.name))


def _pending_url(**of: str) -> str:
    return display.admin_url("runs_run_changelist", status=RunStatus.PENDING, **of)


@action("queue/pause/", "pause_queue", back="queue")
def pause(request: HttpRequest) -> ActionResult:
    if not (form := PauseForm(request.POST)).is_valid():
        raise Invalid("Name a graph or a group.")
    which, staff = form.cleaned_data, request.user.get_username()
    subject = f"{which['kind'].capitalize()} {which['name']}"
    if "resume" in request.POST:
        if not Pause.objects.filter(**which).delete()[0]:
            raise Conflict(f"{subject} is not paused.")
        audit.record(request, "resume", subject)
        transaction.on_commit(wakeups.call_all_workers)
        return ActionResult(f"{subject} is resumed.")
    paused, is_new = Pause.objects.get_or_create({"staff": staff}, **which)
    if not is_new:
        raise Conflict(f"{subject} has already been paused by {paused.staff}.")
    audit.record(request, "pause", subject)
    return ActionResult(f"{subject} is paused.")
