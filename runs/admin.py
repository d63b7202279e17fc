"""The admin's pages for runs."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from agentserver.api.errors import NotFound
from agentserver.console import audit, display, filters, followups
from agentserver.console.actions import ActionResult, action
from agentserver.console.models import StaffAction
from agentserver.console.pages import interruptions
from agentserver.console.readonly import ReadOnlyAdmin
from agentserver.console.site import page, render
from agentserver.console.tables import TableAdmin, related
from runs import operations
from runs.feedback.models import Feedback
from runs.models import CancelAction, IdempotencyKey, Lease, Run, RunStatus, Transition
from runs.queue import overview
from webhooks.models import Delivery

_PAGE = "runs_run_change"
_OF_A_CHILD = ("run_id", "status", "graph_id", "took")


class RunFilters(filters.Filters):
    status = filters.choice(RunStatus.choices)
    run_id = forms.UUIDField()
    thread_id = forms.UUIDField()
    graph_id = forms.CharField(label="Graph")
    fairness_group = forms.CharField(label="Group", strip=False)
    since = filters.time("From")
    until = filters.time("Until")
    worker = forms.CharField(widget=forms.HiddenInput)
    lookups = {"since": "created_at__gte", "until": "created_at__lt"}

    def by_worker(self, runs: QuerySet, name: str) -> QuerySet:
        return runs.filter(status=RunStatus.RUNNING, worker=name)


@admin.register(Run)
class RunAdmin(TableAdmin):
    columns = ("run_id", "status", "graph_id", "thread_id", "user_id", "created_at", "took")
    facts = (
        *("run_id", "thread_id", "assistant_id", "assistant_version", "graph_id", "user_id"),
        *("fairness_group", "priority", "parent_run_id"),
        *("created_at", "started_at", "ended_at", "took", "attempt", "worker"),
        *("multitask_strategy", "error", "kwargs", "config", "metadata"),
    )
    labels = {"kwargs": "Request"}
    filters = RunFilters
    detail_template = "console/run.html"

    def show_took(self, run: Run) -> str:
        began, ended = run.started_at, run.ended_at
        return display.duration(ended - began if began and ended else None)

    def details(self, request: HttpRequest, row: Run) -> dict[str, Any]:
        def of_run(model: Any, *columns: str) -> Any:
            return related(request, model, 50, *columns, run_id=row.pk)

        return {
            "why_waiting": row.status == RunStatus.PENDING and overview.why_waiting(row),
            "retriable": row.status in followups.RETRIABLE,
            "stop": interruptions.stopped_runs().filter(run_id=row.pk).first(),
            "tables": {
                "History": of_run(Transition, "at", "status", "cause", "actor"),
                "Child runs": related(request, Run, 50, *_OF_A_CHILD, parent_run_id=row.pk),
                "Staff actions": of_run(StaffAction, "at", "staff", "action", "note"),
                "Webhooks": of_run(Delivery, "delivery_id", "receiver", "status"),
                "Feedback": of_run(Feedback, "key", "score", "value", "comment"),
            },
        }

    def missing(self, request: HttpRequest, pk: str) -> HttpResponse:
        """Show the audit trail of a run that was rolled back, deleted or stateless."""
        asked = RunFilters({"run_id": pk})
        if asked.narrow(Transition.objects.all()).exists():
            return redirect(display.admin_url("runs_transition_changelist", run_id=pk))
        return super().missing(request, pk)


@action("runs/<uuid:pk>/cancel/", "cancel_run", back=_PAGE)
def cancel(request: HttpRequest, pk: UUID) -> ActionResult:
    _stop(request, _run(pk), CancelAction.INTERRUPT, "cancel")
    return ActionResult("The run is being cancelled. What it has written stays.")


@page("runs/<uuid:pk>/rollback/confirm/", "confirm_rollback", "console.rollback_run")
def confirm_rollback(request: HttpRequest, pk: UUID) -> HttpResponse:
    title = f"Roll back run {display.short(pk)}?"
    return render(request, "console/rollback.html", title, run=_run(pk))


@action("runs/<uuid:pk>/rollback/", "rollback_run", back=_PAGE)
def roll_back(request: HttpRequest, pk: UUID) -> ActionResult:
    run = _run(pk)
    _stop(request, run, CancelAction.ROLLBACK, "roll back")
    url = display.admin_url("runs_transition_changelist", run_id=pk)
    return ActionResult("The run is being rolled back.", url)


@action("runs/<uuid:pk>/retry/", "retry_run", back=_PAGE)
def retry(request: HttpRequest, pk: UUID) -> ActionResult:
    again = followups.retry(request, _run(pk))
    return ActionResult("This is the new run.", display.admin_url(_PAGE, again.pk))


def _stop(request: HttpRequest, run: Run, how: str, name: str) -> None:
    operations.cancel(audit.caller(request), run.thread_id, [run.pk], how)
    audit.record(request, name, f"Run {run.pk}", thread_id=run.thread_id, run_id=run.pk)


def _run(pk: UUID) -> Run:
    if not (run := Run.objects.defer("kwargs", "private").filter(pk=pk).first()):
        raise NotFound(f"Run {pk} is gone.")
    return run


_STATUSES = (*RunStatus.values, Transition.CANCELLING, Transition.ROLLED_BACK, Transition.DELETED)


class TransitionFilters(filters.Period):
    status = filters.choice((status, status.title()) for status in _STATUSES)
    run_id = forms.UUIDField()


@admin.register(Transition)
class TransitionAdmin(TableAdmin):
    title = "Audit trail"
    lead = "Every change of a run's status. Rows outlive their run, and cannot be edited."
    columns = ("at", "run_id", "thread_id", "status", "cause", "actor", "attempt", "worker")
    order = "-at"
    filters = TransitionFilters


admin.site.register([Lease, IdempotencyKey], ReadOnlyAdmin)
