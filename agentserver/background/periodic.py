"""Periodic tasks: Celery beat starts them in its own process."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from celery import shared_task
from django.db.models import QuerySet

from agentserver import db
from agentserver.db import DATABASE_FAULTS

logger = logging.getLogger(__name__)

QUEUE = "chores"  # Workers of every release must agree on the name.
_DELETED_AT_ONCE = 10_000

intervals: dict[str, Callable[[], float]] = {}
"""Seconds between turns, by task name."""


def task(every: float | Callable[[], float]) -> Callable[[Callable[[], Any]], Any]:
    """Declare a periodic task in an app's `tasks.py`. It runs on a request thread.

    It must be safe when several schedulers do it at once. Within one process a turn is skipped
    while the last is still going, so a slow task delays no other.
    """

    def declare(work: Callable[[], Any]) -> Any:
        name, busy = f"{work.__module__}.{work.__name__}", threading.Lock()

        def start(this: Any) -> None:
            if this.request.called_directly:
                work()
            elif busy.acquire(blocking=False):
                db.submit_request(work).add_done_callback(report)

        def report(done: Future[Any]) -> None:
            busy.release()
            if isinstance(error := done.exception(), DATABASE_FAULTS):
                logger.warning("%s waits for the database: %s", name, error)
            elif error:
                logger.error("%s failed", name, exc_info=error)

        intervals[name] = every if callable(every) else lambda: every
        return shared_task(name=name, bind=True)(start)

    return declare


def route(name: str, *_: Any, **__: Any) -> dict[str, str] | None:
    """Celery's router, which sends a hint for a periodic task to the scheduler's queue."""
    return {"queue": QUEUE} if name in intervals else None


def delete_in_batches(rows: QuerySet) -> None:
    """Delete rows a batch at a time, so that a large backlog makes no long transaction."""
    batch = rows.filter(pk__in=rows.values("pk")[:_DELETED_AT_ONCE])
    while batch.delete()[0] >= _DELETED_AT_ONCE:
        pass
