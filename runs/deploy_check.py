"""Finding the work that the project's present graphs could not go on with."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import Q

from agentserver import graphs
from agentserver.background import eventloop
from agentserver.db import DATABASE_FAULTS
from agentserver.graphs import headers
from runs.models import UNFINISHED, Run
from threads import state
from threads.commands import to_command
from threads.models import Thread, ThreadStatus

_PAGE = 500


@dataclass(frozen=True)
class Stranded:
    what: str
    why: str


def stranded() -> Iterator[Stranded]:
    """Check each paused thread and each unfinished run. Nothing is written."""
    paused = Q(resting_status=ThreadStatus.INTERRUPTED) | Q(waiting_since__isnull=False)
    for thread in _in_pages(Thread.objects.filter(paused).defer("values", "interrupts")):
        last = thread.runs.filter(attempt__gt=0).order_by("-created_at").first()
        if why := _problem(last or Run(thread_id=thread.pk), thread.config, goes_on=True):
            yield Stranded(f"Paused thread {thread.pk}", why)
    for run in _in_pages(Run.objects.filter(status__in=UNFINISHED)):
        command = run.options.command or {}
        jumps = command.get("goto") and command.get("resume") is None
        goes_on = bool(run.attempt or ((command or run.options.input is None) and not jumps))
        targets: Any = to_command(command).goto
        wanted = [getattr(target, "node", target) for target in targets]
        if why := _problem(run, run.config, goes_on=goes_on, wanted=wanted):
            yield Stranded(f"{run.status.capitalize()} run {run.pk} of thread {run.thread_id}", why)


def _problem(run: Run, config: Any, *, goes_on: bool, wanted: list[str] | None = None) -> str:
    """Why the graph, built as for this run, could not go on. Empty if it could."""
    graph_id = config.get("configurable", {}).get("graph_id")
    if not graphs.exists(graph_id):
        return f"the config has no graph {graph_id!r}"
    try:
        with headers.forwarding(run.private.get("configurable", {})):
            nodes, missing = eventloop.call(state.nodes(run.thread_id, config, run.user))
    except DATABASE_FAULTS:
        raise
    except Exception as error:
        return f"graph {graph_id!r} cannot be built, or cannot read it: {error!r}"
    lacking = [*(missing if goes_on else ()), *(set(wanted or ()) - {*nodes, "__end__"})]
    return f"graph {graph_id!r} has no node {', '.join(map(repr, lacking))}" if lacking else ""


def _in_pages(rows: Any) -> Iterator[Any]:
    """By key and not by cursor, since the connection is given up while a graph is built."""
    page = list(rows.order_by("pk")[:_PAGE])
    while page:
        yield from page
        page = list(rows.filter(pk__gt=page[-1].pk).order_by("pk")[:_PAGE])
