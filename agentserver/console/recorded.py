"""Django's own add and change forms, with their changes recorded under Staff actions."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.db import transaction
from django.http import HttpRequest
from django.utils.text import capfirst

from agentserver.api.errors import Conflict
from agentserver.console import audit, repeats


class RecordedAdmin(admin.ModelAdmin):
    """Records each change in its transaction.

    Changes come one at a time, so that a rule about other rows holds for two clicks at once too.
    """

    noun = ""

    def describe(self, row: Any) -> str:
        """How a row stands after a change, for the record."""
        return ""

    def changeform_view(self, request: HttpRequest, *arguments: Any, **named: Any) -> Any:
        return in_turn(super().changeform_view, request, *arguments, **named)

    def changelist_view(self, request: HttpRequest, *arguments: Any, **named: Any) -> Any:
        return in_turn(super().changelist_view, request, *arguments, **named)

    def delete_view(self, request: HttpRequest, *arguments: Any, **named: Any) -> Any:
        return in_turn(super().delete_view, request, *arguments, **named)

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        self.record(request, "add", obj, self.describe(obj))
        return super().log_addition(request, obj, message)

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        entry = super().log_change(request, obj, message)
        if not message:
            raise Conflict(f"The {self.noun} is like that already.")
        self.record(request, "change", obj, f"{entry.get_change_message()} {self.describe(obj)}")
        return entry

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        for row in queryset:
            self.record(request, "delete", row)
        return super().log_deletions(request, queryset)

    def record(self, request: HttpRequest, verb: str, row: Any, note: str = "") -> None:
        audit.record(request, f"{verb} {self.noun}", f"{capfirst(self.noun)} {row}", note.strip())


def in_turn(view: Callable[..., Any], request: HttpRequest, *arguments: Any, **named: Any) -> Any:
    """Call a view. A POST gets a transaction, and waits for any other change of access."""
    if request.method != "POST":
        return view(request, *arguments, **named)
    with transaction.atomic():
        repeats.lock("access")
        return view(request, *arguments, **named)
