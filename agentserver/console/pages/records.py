"""Lists with nothing to do on them: the audit tables, feedback and the store."""

from django import forms
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.db.models import QuerySet
from django.utils.html import format_html_join

from agentserver.console import display, filters
from agentserver.console.models import StaffAction
from agentserver.console.tables import TableAdmin
from agentserver.core.admin import ReadOnlyAdmin
from agentserver.store.models import StoreItem, StoreItems
from runs.feedback.models import Feedback
from runs.models import IdempotencyKey, Lease, RunStatus, Transition
from threads.models import ValuePage

_STATUSES = (*RunStatus.values, Transition.CANCELLING, Transition.ROLLED_BACK, Transition.DELETED)


class Period(filters.Filters):
    since = filters.time("From")
    until = filters.time("Until")
    lookups = {"since": "at__gte", "until": "at__lt"}


class TransitionFilters(Period):
    status = filters.choice((status, status.title()) for status in _STATUSES)
    run_id = forms.UUIDField()


@admin.register(Transition)
class TransitionAdmin(TableAdmin):
    title = "Audit trail"
    lead = "Every change of a run's status. Rows outlive their run, and cannot be edited."
    columns = ("at", "run_id", "thread_id", "status", "cause", "actor", "attempt", "worker")
    order = "-at"
    filters = TransitionFilters


class StaffActionFilters(Period):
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
    lead = "Changes made through forms: staff, groups and API keys."
    columns = ("action_time", "user", "object_repr", "change")
    labels = {"object_repr": "Subject"}
    order = "-id"

    def source(self) -> QuerySet:
        return LogEntry.objects.select_related("user")

    def show_change(self, entry: LogEntry) -> str:
        return entry.get_change_message() or entry.get_action_flag_display()


class FeedbackFilters(filters.Filters):
    run_id = forms.UUIDField()
    thread_id = forms.UUIDField()


@admin.register(Feedback)
class FeedbackAdmin(TableAdmin):
    columns = ("key", "score", "value", "comment", "run_id", "thread_id", "created_at")
    facts = (*columns, "correction", "metadata", "updated_at")
    filters = FeedbackFilters

    def show_key(self, feedback: Feedback) -> str:
        return self.link(feedback, feedback.key)


class StoreFilters(filters.Filters):
    namespace = forms.CharField(widget=forms.TextInput({"placeholder": "users.alice"}))

    def by_namespace(self, items: StoreItems, prefix: str) -> QuerySet:
        return items.under([label for label in prefix.split(".") if label])


@admin.register(StoreItem)
class StoreAdmin(TableAdmin):
    title = "Store"
    lead = "What agents remember across threads. Follow a label to see all that is under it."
    columns = ("namespace", "key", "updated_at", "expires_at")
    facts = (*columns, "created_at", "value")
    order = "-updated_at"
    filters = StoreFilters

    def source(self) -> QuerySet:
        return StoreItem.objects.live().defer("value")

    def heading(self, item: StoreItem) -> str:
        return display.clipped(item.key, display.LONGEST_CELL)

    def show_key(self, item: StoreItem) -> str:
        return self.link(item, item.key)

    def show_value(self, item: StoreItem) -> str:
        return display.document(item.value)

    def show_namespace(self, item: StoreItem) -> str:
        labels = item.namespace[:20]
        prefixes = (".".join(labels[: depth + 1]) for depth in range(len(labels)))
        urls = (display.address("store_storeitem_changelist", namespace=p) for p in prefixes)
        return format_html_join(" › ", "{}", zip(map(display.link, urls, labels)))


@admin.register(ValuePage)
class ValuePageAdmin(TableAdmin):
    columns = ("thread_id", "key", "number")
    order = "-id"


admin.site.register([Lease, IdempotencyKey], ReadOnlyAdmin)
