"""The admin's list of worker processes and their load."""

from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.utils.html import format_html

from agentserver import project
from agentserver.console import display
from agentserver.console.tables import TableAdmin
from runs.models import WorkerProcess

# A worker reports every second. Its lease may be far longer, but a dead one takes no run meanwhile.
_LIVE = Q(seen_at__gte=Now() - timedelta(seconds=5))


def live() -> QuerySet[WorkerProcess]:
    """The workers that have just reported, themselves or through their supervisor."""
    return WorkerProcess.objects.filter(_LIVE)


@admin.register(WorkerProcess)
class WorkerAdmin(TableAdmin):
    title = "Workers"
    lead = "Each process that executes runs. One that is silent for a lease loses them."
    columns = ("name", "pid", "status", "graphs", "load", "seen_at")
    labels = {"pid": "Process id", "load": "Slots in use", "seen_at": "Last seen"}
    order = "name"

    def source(self) -> QuerySet:
        return WorkerProcess.objects.annotate(is_live=_LIVE)

    def show_status(self, worker: Any) -> str:
        if not worker.is_live:
            return display.badge("silent")
        return display.badge("blocked" if worker.vouched_until else "live")

    def show_graphs(self, worker: WorkerProcess) -> str:
        has_all = worker.graphs is None or set(worker.graphs) >= set(project.current().graphs)
        return "All" if has_all else ", ".join(worker.graphs or ())

    def show_load(self, worker: Any) -> str:
        if not worker.is_live:
            return display.NOTHING
        url = display.admin_url("runs_run_changelist", status="running", worker=worker.name)
        return format_html(
            '<a href="{0}"><progress value="{1}" max="{2}"></progress> {1} / {2}</a>',
            *(url, worker.active, worker.slots),
        )
