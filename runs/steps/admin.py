"""The admin's pages for failed runs."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from agentserver.console import display, filters, reading
from agentserver.console.tables import TableAdmin
from runs.models import Run
from runs.steps.models import Failure


def failure_of(request: HttpRequest, run_id: Any) -> Failure | None:
    """A run's failure for another page, if it has one that the user may see."""
    if not request.user.has_perm("run_steps.view_failure"):
        return None
    return reading.try_read(lambda: Failure.objects.filter(pk=run_id).first()).value


class FailureFilters(filters.Period):
    kind = forms.CharField()
    node = forms.CharField(strip=False)
    graph_id = forms.CharField(label="Graph")
    cron_id = forms.UUIDField(widget=forms.HiddenInput)
    field_order = ["kind", "node", "graph_id"]


@admin.register(Failure)
class FailureAdmin(TableAdmin):
    title = "Failed runs"
    lead = "Why runs failed or timed out. A stateless run's record outlives its thread."
    columns = ("at", "kind", "node", "message", "graph_id", "run_id")
    facts = ("at", "run_id", "thread_id", "assistant_id", "graph_id", "cron_id")
    order = "-at"
    filters = FailureFilters
    detail_template = "steps/failure.html"

    def show_kind(self, failure: Failure) -> str:
        return self.link(failure, failure.kind)

    def heading(self, row: Failure) -> str:
        return f"Failure of run {display.short(row.pk)}"

    def details(self, request: HttpRequest, row: Failure) -> dict[str, Any]:
        return {
            "whole": reading.try_read(Failure.objects.filter(pk=row.pk).get),
            "run_is_kept": Run.objects.filter(pk=row.pk).exists(),
        }
