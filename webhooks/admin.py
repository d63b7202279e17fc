"""The admin's pages for deliveries and their attempts, with a button to redeliver."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from agentserver.console import audit, filters
from agentserver.console.actions import ActionResult, action
from agentserver.console.tables import TableAdmin, related
from webhooks import outbox
from webhooks.models import Attempt, Delivery


class DeliveryFilters(filters.Filters):
    status = filters.choice(Delivery.Status.choices)
    run_id = forms.UUIDField()
    thread_id = forms.UUIDField()


@admin.register(Delivery)
class DeliveryAdmin(TableAdmin):
    title = "Webhooks"
    columns = ("delivery_id", "receiver", "status", "attempt_count", "run_id", "created_at")
    facts = (
        *("delivery_id", "url", "status", "run_id", "thread_id", "created_at"),
        *("next_attempt_at", "settled_at", "payload"),
    )
    labels = {"attempt_count": "Attempts", "url": "URL"}
    filters = DeliveryFilters
    detail_template = "console/delivery.html"

    def details(self, request: HttpRequest, row: Delivery) -> dict[str, Any]:
        columns = ("number", "ended_at", "status_code", "error")
        return {"attempts": related(request, Attempt, 100, *columns, delivery=row)}


@admin.register(Attempt)
class AttemptAdmin(TableAdmin):
    columns = ("delivery_id", "number", "ended_at", "seconds", "status_code", "error")
    order = "-id"


@action("webhooks/<uuid:pk>/redeliver/", "redeliver_webhook", back="webhooks_delivery_change")
def redeliver(request: HttpRequest, pk: UUID) -> ActionResult:
    outbox.redeliver(pk)
    ids = Delivery.objects.values("thread_id", "run_id").get(pk=pk)
    audit.record(request, "redeliver", f"Delivery {pk}", **ids)
    return ActionResult("The webhook is queued again.")
