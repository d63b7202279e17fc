"""Trimming the history of threads that are still in use, as `checkpointer.history` asks."""

import logging
from bisect import bisect_left
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now

from agentserver import db
from threads import clock, config
from threads.checkpoints import api as checkpoints
from threads.models import Thread

logger = logging.getLogger(__name__)

RETRY_AFTER = timedelta(minutes=10)


def note_new_state(thread: Thread) -> None:
    """Have a locked thread trimmed soon. However busy it is, that happens once in an interval."""
    if (limits := config.history()).is_limited:
        soon = thread.now + timedelta(minutes=limits.sweep_interval_minutes)
        thread.history_due_at = min(thread.history_due_at or soon, soon)


def due() -> QuerySet[Thread]:
    """The threads to trim now. An unfinished run may need any checkpoint, so its thread waits."""
    found = Thread.objects.filter(history_due_at__lte=Now(), unfinished_runs=0)
    return found.order_by("history_due_at") if config.history().is_limited else found.none()


def sweep(limit: int) -> int:
    """Trim up to `limit` threads, each in a transaction of its own, and count them."""
    for swept in range(limit):
        with transaction.atomic():
            locking = due().select_for_update(no_key=True, skip_locked=True)
            if not (thread_id := locking.values_list("pk", flat=True).first()):
                return swept
            now = db.now()
            try:
                again = _trim(str(thread_id), now)
            except db.DATABASE_FAULTS:
                raise
            except Exception:
                logger.exception("Thread %s could not be trimmed, and is tried later", thread_id)
                again = now + RETRY_AFTER
            Thread.objects.filter(pk=thread_id).update(history_due_at=again)
    return limit


def _trim(thread_id: str, now: datetime) -> datetime | None:
    """Remove what is over either limit, and say when age will call for that again."""
    limits = config.history()
    age = limits.max_age_minutes and timedelta(minutes=limits.max_age_minutes)

    def first_kept(ids: list[str]) -> str:
        start = len(ids) - (limits.max_checkpoints or len(ids))
        if age:
            start = max(start, bisect_left(ids, now - age, key=lambda i: clock.written(i) or now))
        return ids[min(max(start, 0), len(ids) - 1)]

    kept = checkpoints.keep_from(thread_id, first_kept)
    if not (age and len(kept) > 1 and (oldest := clock.written(kept[0]))):
        return None
    return max(oldest + age, now + timedelta(minutes=limits.sweep_interval_minutes))
