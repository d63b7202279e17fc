"""The queue as staff and metrics see it. Unlike a claim, this reads all the runs that are due."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Count, Min, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from runs.models import DEFAULT_GROUP, Run, WorkerProcess
from runs.queue import survey
from runs.queue.policy import Lane
from threads.models import Thread

_LANE = ("next_graph", "next_suspect", "next_depth", "next_priority", "next_group")


@dataclass
class Demand:
    """What the queue asks of the workers, leaving out what a pause or a limit holds back."""

    slots: Counter[str] = field(default_factory=Counter)
    """For each graph, the slots that it uses and those that it could use at once."""
    unserved: Counter[str] = field(default_factory=Counter)
    """For each graph that no live worker has, its runs that are due."""
    oldest: dict[int, datetime] = field(default_factory=dict)
    """For each priority, since when a run has waited for nothing but a slot."""


def live_workers() -> QuerySet[WorkerProcess]:
    lease = timedelta(seconds=settings.LEASE_SECONDS)
    return WorkerProcess.objects.filter(seen_at__gt=Now() - lease)


class Served:
    """The graphs that live workers take."""

    def __init__(self) -> None:
        self._graphs = list(live_workers().filter(slots__gt=0).values_list("graphs", flat=True))

    def __contains__(self, graph: str) -> bool:
        return any(graphs is None or graph in graphs for graphs in self._graphs)


def demand() -> Demand:
    found, served = Demand(), Served()
    conditions = survey.read(counts=True).conditions
    for graph, usage in conditions.graphs.items():
        found.slots[graph] = usage.running
    for lane, runs, since in _lanes():
        if lane.graph not in served:
            found.unserved[lane.graph] += runs
        if startable := conditions.start_many(lane, runs):
            found.slots[lane.graph] += startable
            found.oldest[lane.priority] = min(since, found.oldest.get(lane.priority, since))
    return found


def _lanes() -> list[tuple[Lane, int, datetime]]:
    in_line = Thread.with_discarded.filter(next_graph__isnull=False, next_run_id__isnull=False)
    counted = in_line.values_list(*_LANE).annotate(count=Count("*"), since=Min("ready_at"))
    return [(Lane(*lane), runs, since) for *lane, runs, since in counted]


def why_waiting(run: Run) -> str:
    """Why a pending run has not started, in words for staff."""
    thread = Thread.with_discarded.only(*_LANE, "running_run_id", "next_run_id").get(
        pk=run.thread_id
    )
    if run.due_at > timezone.now():
        return f"It is delayed until {run.due_at:%Y-%m-%d %H:%M:%S} UTC."
    if thread.running_run_id or thread.next_run_id != run.pk:
        return "An earlier run on its thread must end first."
    group, depth = run.fairness_group or DEFAULT_GROUP, thread.next_depth or 0
    lane = Lane(run.graph_id, bool(run.suspect), depth, run.priority or 0, group)
    seen = survey.read()
    if hindrance := seen.conditions.hindrance(lane):
        return hindrance.value.format(graph=lane.graph, group=lane.group)
    if lane.graph not in Served():
        return f"No live worker has the graph {lane.graph}."
    if lane.suspect:
        return "It was running when a process died, and waits for a process of its own."
    if any(line.priority < lane.priority for line in seen.lines):
        return "It waits for a free slot. Runs of a higher priority are waiting too."
    return "It waits for a free slot, in its group's turn."
