"""What staff did, and the pages that span apps, which register themselves when imported."""

from django import forms
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.db.models import QuerySet

from agentserver.console import filters
from agentserver.console.models import StaffAction
from agentserver.console.pages import dashboard, inbox, interruptions, queue, staff, usage, workers  # noqa: F401
from agentserver.console.privacy import pages  # noqa: F401
from agentserver.console.tables import TableAdmin


class StaffActionFilters(filters.Period):
    staff = forms.CharField()
    run_id = forms.UUIDField()


@admin.register(StaffAction)
class StaffActionAdmin(TableAdmin):
    lead = "What staff did here. Rows cannot be edited."
    columns = ("at", "staff", "action", "subject", "run_id", "note")
    order = "-at"
    filters = StaffActionFilters

    def show_at(self, row: StaffAction) -> str:
        return self.link(row, f"{row.at:%Y-%m-%d %H:%M:%S}")


@admin.register(LogEntry)
class LogEntryAdmin(TableAdmin):
    lead = "Django's own log of changes made through forms."
    columns = ("action_time", "user", "object_repr", "change")
    labels = {"object_repr": "Subject"}
    order = "-id"

    def source(self) -> QuerySet:
        return LogEntry.objects.select_related("user")

    def show_change(self, entry: LogEntry) -> str:
        return entry.get_change_message() or entry.get_action_flag_display()
