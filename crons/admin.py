"""The admin's cron pages, with buttons to pause, resume and fire a cron."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html

from agentserver.api.errors import Conflict
from agentserver.console import audit, display, filters
from agentserver.console.actions import ActionResult, action
from agentserver.console.tables import TableAdmin
from agentserver.encoding import Json
from crons import firing, operations
from crons.models import Cron
from crons.outcomes import ENDED, PAUSED, STATES, failing, with_outcome
from runs.models import RunStatus
from runs.steps.admin import failure_of

_PAGE = "crons_cron_change"


class CronFilters(filters.Filters):
    state = filters.choice((name, name.title()) for name in (*STATES, "failing"))
    assistant = filters.assistant()
    user_id = forms.CharField(label="User")

    def by_state(self, crons: QuerySet, state: str) -> QuerySet:
        return failing(crons) if state == "failing" else crons.filter(state=state)


@admin.register(Cron)
class CronAdmin(TableAdmin):
    columns = (
        *("cron_id", "assistant", "schedule", "state", "next_run_date"),
        *("last_status", "last_error"),
    )
    facts = (
        *("cron_id", "assistant", "thread_id", "user_id", "schedule", "timezone", "state"),
        *("next_run_date", "end_time", "last_fired_at", "last_run_id", "last_status"),
        *("last_error", "created_at", "payload", "metadata"),
    )
    labels = {"next_run_date": "Next firing", "last_status": "Last outcome"}
    filters = CronFilters
    detail_template = "console/cron.html"

    def source(self) -> QuerySet:
        return with_outcome(Cron.objects.select_related("assistant"))

    def details(self, request: HttpRequest, row: Cron) -> dict[str, object]:
        return {"failure": failure_of(request, row.last_run_id)}

    def show_assistant(self, cron: Cron) -> str:
        url = display.admin_url("assistants_assistant_change", cron.assistant_id)
        return display.link(url, cron.assistant.name)

    def show_state(self, cron: Any) -> str:
        return display.badge(cron.state)

    def show_next_run_date(self, cron: Any) -> str:
        return display.moment(None if cron.state in (PAUSED, ENDED) else cron.next_run_date)

    def show_last_status(self, cron: Any) -> str:
        if not (cron.paused_thread_id and cron.last_status == RunStatus.SUCCESS):
            return display.field("last_status", cron.last_status, brief=True)
        page, label = "threads_thread_change", "at a breakpoint"
        if cron.asked_at:
            page, label = "answer", "waiting for a person"
        url = display.admin_url(page, cron.paused_thread_id)
        return format_html('<a href="{}">{}</a>', url, display.badge(label))


@action("crons/<uuid:pk>/pause/", "pause_cron", back=_PAGE)
def pause(request: HttpRequest, pk: UUID) -> ActionResult:
    resuming = "resume" in request.POST
    if Cron.objects.filter(pk=pk, enabled=resuming).exists():
        raise Conflict("The cron is not paused." if resuming else "The cron is paused already.")
    cron = operations.set_enabled(audit.caller(request), pk, resuming)
    if not cron.next_run_date:
        raise Conflict("The cron has ended, and will not fire again.")
    audit.record(request, "resume" if resuming else "pause", f"Cron {pk}")
    return ActionResult(f"The cron is {'active' if resuming else 'paused'}.")


def _place_in_the_queue(request: HttpRequest, pk: UUID) -> Json:
    """The run counts against the same group as the cron's scheduled runs."""
    return {"queued_as": firing.priority_settings(operations.readable(audit.caller(request), pk))}


@action("crons/<uuid:pk>/fire/", "fire_cron", back=_PAGE, prepare=_place_in_the_queue)
def fire(request: HttpRequest, pk: UUID, queued_as: Json | None) -> ActionResult:
    run = operations.fire_now(audit.caller(request), pk, queued_as)
    audit.record(request, "fire", f"Cron {pk}", thread_id=run.thread_id, run_id=run.pk)
    return ActionResult(f"Run {run.pk} is queued.")
