from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from agentserver.core.admin import ReadOnlyAdmin
from webhooks.models import Attempt, Delivery


@admin.register(Delivery)
class DeliveryAdmin(ReadOnlyAdmin):
    list_display = ("run_id", "receiver", "status", "attempt_count", "created_at", "settled_at")
    list_filter = ("status",)
    ordering = ("-created_at",)
    search_fields = ("run_id__exact", "thread_id__exact", "receiver__exact")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).defer("payload")


@admin.register(Attempt)
class AttemptAdmin(ReadOnlyAdmin):
    list_display = ("delivery_id", "number", "ended_at", "seconds", "status_code", "error")
    ordering = ("-id",)
