"""Sweeping threads whose time to live is over. Locks keep two sweepers off one thread."""

import logging
from collections.abc import Callable
from datetime import timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now

from agentserver.db import DATABASE_FAULTS
from threads import operations
from threads.models import Thread, TtlStrategy

logger = logging.getLogger(__name__)

BATCH = 100
RETRY_AFTER = timedelta(minutes=10)


def due(*, discarded: bool = False) -> QuerySet[Thread]:
    """The expired threads that have no unfinished run, longest overdue first."""
    idle = Thread.with_discarded.filter(discarded=discarded, unfinished_runs=0)
    return idle.filter(expires_at__lte=Now()).order_by("expires_at")


def sweep(limit: int, *, discarded: bool = False) -> int:
    """Apply the strategy of up to `limit` threads, and count those that it was applied to."""
    threads, swept = due(discarded=discarded), 0
    while limit > 0 and (batch := _unlocked(threads, min(limit, BATCH))):
        limit -= len(batch)
        doomed = [pk for pk, strategy in batch if strategy != TtlStrategy.KEEP_LATEST]
        swept += _apply(_delete, threads.exclude(ttl_strategy=TtlStrategy.KEEP_LATEST), doomed)
        for pk in {pk for pk, _ in batch}.difference(doomed):
            swept += _apply(_trim, threads.filter(ttl_strategy=TtlStrategy.KEEP_LATEST), [pk])
    return swept


@transaction.atomic
def _unlocked(threads: QuerySet[Thread], most: int) -> list[tuple[UUID, str | None]]:
    return list(_locking(threads).values_list("pk", "ttl_strategy")[:most])


def _apply(
    strategy: Callable[[list[Thread]], None], still_due: QuerySet[Thread], thread_ids: list[UUID]
) -> int:
    """Sweep threads together, or one by one if that fails, so that none holds up another."""
    threads = still_due.filter(pk__in=thread_ids)
    try:
        with transaction.atomic():
            if locked := list(_locking(threads).only("unfinished_runs")):
                strategy(locked)
            return len(locked)
    except DATABASE_FAULTS:
        raise
    except Exception:
        if len(thread_ids) > 1:
            return sum(_apply(strategy, still_due, [pk]) for pk in thread_ids)
        logger.exception("Thread %s could not be swept, and is tried again later", *thread_ids)
        threads.update(expires_at=Now() + RETRY_AFTER)
        return 0


def _locking(threads: QuerySet[Thread]) -> QuerySet[Thread]:
    return threads.select_for_update(no_key=True, skip_locked=True)


def _delete(threads: list[Thread]) -> None:
    operations.delete_locked([thread.pk for thread in threads])


def _trim(threads: list[Thread]) -> None:
    for thread in threads:
        operations.keep_latest(thread)
        # Its next activity starts the clock again.
        Thread.objects.filter(pk=thread.pk).update(expires_at=None)
