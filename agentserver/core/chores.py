"""Periodic work: Celery beat asks for it, and the scheduler's worker does it."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from celery import shared_task
from django.db.models import QuerySet

from agentserver.core import db
from agentserver.core.errors import DATABASE_FAULTS

logger = logging.getLogger(__name__)

QUEUE = "chores"
_DELETED_AT_ONCE = 10_000

intervals: dict[str, Callable[[], float]] = {}
"""Seconds between turns, by task name."""


def chore(every: float | Callable[[], float]) -> Callable[[Callable[[], Any]], Any]:
    """Declare a chore in an app's `tasks.py`. It runs on the database pool.

    It must be safe when several schedulers do it at once. Within one process a turn is skipped
    while the last is still going, so a slow chore delays no other.
    """

    def declare(work: Callable[[], Any]) -> Any:
        name, busy = f"{work.__module__}.{work.__name__}", threading.Lock()

        def take_turn() -> None:
            if not busy.acquire(blocking=False):
                return
            try:
                db.call(work)
            except DATABASE_FAULTS as error:
                logger.warning("%s waits for the database: %s", name, error)
            finally:
                busy.release()

        intervals[name] = every if callable(every) else lambda: every
        return shared_task(name=name, queue=QUEUE)(take_turn)

    return declare


def delete_in_batches(rows: QuerySet) -> None:
    """So that a large backlog makes no long transaction."""
    batch = rows.filter(pk__in=rows.values("pk")[:_DELETED_AT_ONCE])
    while batch.delete()[0] >= _DELETED_AT_ONCE:
        pass
