"""The admin's pages for deliveries and their attempts, with a button to redeliver."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.html import format_html

from agentserver.console import audit, display, filters, reading
from agentserver.console.actions import ActionResult, action
from agentserver.console.tables import TableAdmin, related
from webhooks import outbox
from webhooks.models import Attempt, Delivery


class DeliveryFilters(filters.Filters):
    status = filters.choice([*Delivery.Status.choices, ("retrying", "Failed, still being retried")])
    run_id = forms.UUIDField()
    thread_id = forms.UUIDField()

    def by_status(self, deliveries: QuerySet, status: str) -> QuerySet:
        wider = {"failed": outbox.FAILING, "retrying": outbox.RETRYING}
        return deliveries.filter(wider.get(status, Q(status=status)))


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

    def source(self) -> QuerySet:
        return Delivery.objects.annotate(is_retrying=outbox.RETRYING)

    def show_status(self, delivery: Any) -> str:
        return display.badge("retrying" if delivery.is_retrying else delivery.status)

    def details(self, request: HttpRequest, row: Delivery) -> dict[str, Any]:
        columns = ("number", "ended_at", "status_code", "error", "reply")
        return {"attempts": related(request, Attempt, 100, *columns, delivery=row)}


@admin.register(Attempt)
class AttemptAdmin(TableAdmin):
    columns = ("delivery_id", "number", "ended_at", "seconds", "status_code", "error")
    facts = (*columns, "reply")
    order = "-id"

    def show_reply(self, attempt: Any) -> str:
        reply = reading.decode_raw(attempt.stored_reply)
        return format_html("<pre>{}</pre>", reply) if reply else display.NOTHING


@action("webhooks/<uuid:pk>/redeliver/", "redeliver_webhook", back="webhooks_delivery_change")
def redeliver(request: HttpRequest, pk: UUID) -> ActionResult:
    outbox.redeliver(pk)
    ids = Delivery.objects.values("thread_id", "run_id").get(pk=pk)
    audit.record(request, "redeliver", f"Delivery {pk}", **ids)
    return ActionResult("The webhook is queued again.")
