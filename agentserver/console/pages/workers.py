"""The admin's list of worker processes and their load."""

from datetime import datetime, timedelta

from django.conf import settings
from django.contrib import admin
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.html import format_html

from agentserver import project
from agentserver.console import display
from agentserver.console.tables import TableAdmin
from runs.models import WorkerProcess


def live() -> QuerySet[WorkerProcess]:
    """The workers that have reported within the length of a lease."""
    return WorkerProcess.objects.filter(seen_at__gte=_silent_before())


def _silent_before() -> datetime:
    return timezone.now() - timedelta(seconds=settings.LEASE_SECONDS)


@admin.register(WorkerProcess)
class WorkerAdmin(TableAdmin):
    title = "Workers"
    lead = "Each process that executes runs. One that is silent for a lease loses them."
    columns = ("name", "pid", "status", "graphs", "load", "seen_at")
    labels = {"pid": "Process id", "load": "Slots in use", "seen_at": "Last seen"}
    order = "name"

    def show_status(self, worker: WorkerProcess) -> str:
        if worker.seen_at < _silent_before():
            return display.badge("silent")
        return display.badge("blocked" if worker.vouched_until else "live")

    def show_graphs(self, worker: WorkerProcess) -> str:
        has_all = worker.graphs is None or set(worker.graphs) >= set(project.current().graphs)
        return "All" if has_all else ", ".join(worker.graphs or ())

    def show_load(self, worker: WorkerProcess) -> str:
        url = display.admin_url("runs_run_changelist", status="running", worker=worker.name)
        return format_html(
            '<a href="{0}"><progress value="{1}" max="{2}"></progress> {1} / {2}</a>',
            *(url, worker.active, worker.slots),
        )
