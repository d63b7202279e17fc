"""The admin's view of stored checkpoints."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from agentserver.console.readonly import ReadOnlyAdmin
from agentserver.encoding import storable
from threads.checkpoints.models import Checkpoint, Item, PendingDeletion, SharedItem, Write


class ByThreadAdmin(ReadOnlyAdmin):
    search_fields = ("thread_id",)
    search_help_text = "A whole thread id"
    sortable_by = ()

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        blobs = [field.name for field in self.opts.fields if not field.editable]
        return super().get_queryset(request).defer(*blobs)

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet, search_term: str
    ) -> tuple[QuerySet, bool]:
        thread_id = storable(search_term.strip())
        return queryset.filter(thread_id=thread_id) if thread_id else queryset, False


@admin.register(Checkpoint)
class CheckpointAdmin(ByThreadAdmin):
    list_display = ("checkpoint_id", "thread_id", "namespace", "run_id")


@admin.register(SharedItem)
class SharedItemAdmin(ByThreadAdmin):
    list_display = ("number", "thread_id")


@admin.register(Item)
class ItemAdmin(ByThreadAdmin):
    list_display = ("number", "thread_id", "namespace")


@admin.register(Write)
class WriteAdmin(ByThreadAdmin):
    list_display = ("channel", "thread_id", "namespace", "checkpoint_id", "task_path", "run_id")


@admin.register(PendingDeletion)
class PendingDeletionAdmin(ReadOnlyAdmin):
    list_display = ("thread_id", "queued_at")
