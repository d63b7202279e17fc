"""The queue of deleted threads whose checkpoints are still to be removed."""

from collections.abc import Sequence

from django.db import transaction

from threads.checkpoints import maintenance
from threads.checkpoints.models import PendingDeletion


def enqueue(thread_ids: Sequence[str]) -> None:
    rows = [PendingDeletion(thread_id=thread_id) for thread_id in thread_ids]
    PendingDeletion.objects.bulk_create(rows, ignore_conflicts=True)


def finish_now(thread_id: str) -> None:
    """Remove a deleted thread's checkpoints in this transaction, after any batch at work on it."""
    if PendingDeletion.objects.filter(pk=thread_id).delete()[0]:
        maintenance.delete_threads([thread_id])


@transaction.atomic
def work_off(most: int) -> int:
    queue = PendingDeletion.objects.select_for_update(skip_locked=True).order_by("queued_at")
    if thread_ids := list(queue.values_list("pk", flat=True)[:most]):
        maintenance.delete_threads(thread_ids)
        PendingDeletion.objects.filter(pk__in=thread_ids).delete()
    return len(thread_ids)
