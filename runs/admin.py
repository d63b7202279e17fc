"""The admin's pages for runs."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.db.models.functions import Now
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from agentserver.api.errors import Conflict, NotFound
from agentserver.console import answering, audit, display, filters, followups, questions, stopping
from agentserver.console.actions import ActionResult, NeedsConfirmation, action, perform
from agentserver.console.models import StaffAction
from agentserver.console.pages import interruptions, steps
from agentserver.console.readonly import ReadOnlyAdmin
from agentserver.console.search.box import Searchable
from agentserver.console.site import page, render
from agentserver.console.tables import TableAdmin, related
from runs.feedback.models import Feedback
from runs.models import CancelAction, IdempotencyKey, Lease, Run, RunStatus, Transition
from runs.queue import overview
from runs.steps.admin import failure_of
from threads import access
from threads.models import Thread
from threads.questions import paused
from webhooks.models import Delivery

_PAGE = "runs_run_change"
_OF_A_CHILD = ("run_id", "status", "graph_id", "took")


class RunFilters(Searchable):
    status = filters.choice([*RunStatus.choices, ("due", "Pending and due")])
    run_id = forms.UUIDField(widget=forms.HiddenInput)
    thread_id = forms.UUIDField(widget=forms.HiddenInput)
    graph_id = forms.CharField(label="Graph")
    fairness_group = forms.CharField(label="Group", strip=False)
    since = filters.time("From")
    until = filters.time("Until")
    worker = forms.CharField(widget=forms.HiddenInput)
    lookups = {"since": "created_at__gte", "until": "created_at__lt"}

    def by_status(self, runs: QuerySet, status: str) -> QuerySet:
        if status == "due":
            return runs.filter(status=RunStatus.PENDING, due_at__lte=Now())
        return runs.filter(status=status)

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
            **steps.of_run(request, row),
            "why_waiting": row.status == RunStatus.PENDING and overview.why_waiting(row),
            "retriable": row.status in followups.RETRIABLE,
            "retried": row.status in followups.RETRIABLE and followups.retry_of(row.pk),
            "stopping": stopping.under_way(row),
            "paused": _paused_thread(row),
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
        """Show the failure or the audit trail of a run that is gone."""
        if failure := failure_of(request, pk):
            return redirect(display.admin_url("run_steps_failure_change", failure.pk))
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
    if (run := _run(pk)).finished:
        raise Conflict("The run has ended already, so it cannot be rolled back.")
    title = f"Roll back run {display.short(pk)}?"
    return render(request, "console/rollback.html", title, run=run)


@action("runs/<uuid:pk>/rollback/", "rollback_run", back=_PAGE)
def roll_back(request: HttpRequest, pk: UUID) -> ActionResult:
    run = _run(pk)
    _stop(request, run, CancelAction.ROLLBACK, "roll back")
    url = display.admin_url("runs_transition_changelist", run_id=pk)
    return ActionResult("The run is being rolled back.", url)


@page("runs/<uuid:pk>/retry/", "retry_run", "console.retry_run")
@require_POST
def retry(request: HttpRequest, pk: UUID) -> HttpResponse:
    run, seen = _run(pk), request.POST.get("seen")
    before, input = access.find(run.thread_id, discarded=True), run.options.input
    if seen and before.is_paused:
        input = answering.with_calls_closed(before, input)

    def start() -> ActionResult:
        if not (thread := access.try_lock(run.thread_id)):
            raise access.not_found(run.thread_id)
        if followups.retry_warnings(run, thread) and seen != followups.state_token(thread):
            raise NeedsConfirmation(display.admin_url("confirm_retry", pk))
        again = followups.retry(request, run, thread, input)
        return ActionResult("This is the new run.", display.admin_url(_PAGE, again.pk))

    return perform(request, display.admin_url(_PAGE, pk), start)


@page("runs/<uuid:pk>/retry/confirm/", "confirm_retry", "console.retry_run")
def confirm_retry(request: HttpRequest, pk: UUID) -> HttpResponse:
    thread = access.find((run := _run(pk)).thread_id, discarded=True)
    may_read = request.user.has_perm("threads.view_thread")
    return render(
        *(request, "console/retry.html", f"Retry run {display.short(pk)}?"),
        run=run,
        warnings=followups.retry_warnings(run, thread),
        questions=questions.from_interrupts(thread.interrupts) if may_read else [],
        seen=followups.state_token(thread),
    )


def _paused_thread(run: Run) -> Thread | None:
    """The run's thread, if it still waits at the question or breakpoint where the run left it."""
    left = paused().filter(pk=run.thread_id, checkpoint_id=run.checkpoint_id)
    return left.only("waiting_since").first() if run.status == RunStatus.SUCCESS else None


def _stop(request: HttpRequest, run: Run, how: str, name: str) -> None:
    stopping.stop(request, run.thread_id, run.pk, how)
    audit.record(request, name, f"Run {run.pk}", thread_id=run.thread_id, run_id=run.pk)


def _run(pk: UUID) -> Run:
    if not (run := Run.objects.defer("kwargs", "private").filter(pk=pk).first()):
        raise NotFound(f"There is no run {pk}. It may have been rolled back or deleted.")
    return run


_STATUSES = (*RunStatus.values, Transition.CANCELLING, Transition.ROLLED_BACK, Transition.DELETED)


class TransitionFilters(Searchable, filters.Period):
    status = filters.choice((status, status.title()) for status in _STATUSES)
    run_id = forms.UUIDField(widget=forms.HiddenInput)


@admin.register(Transition)
class TransitionAdmin(TableAdmin):
    title = "Audit trail"
    lead = "Every change of a run's status. Rows outlive their run, and cannot be edited."
    columns = ("at", "run_id", "thread_id", "status", "cause", "actor", "attempt", "worker")
    order = "-at"
    filters = TransitionFilters


admin.site.register([Lease, IdempotencyKey], ReadOnlyAdmin)
