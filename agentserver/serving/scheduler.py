"""`celery -A agentserver beat`, which does the periodic tasks in its own process.

They are kept from the workers that execute runs, where a graph could starve them. A small Celery
worker beside beat takes the hints with which other processes ask for a task at once.
"""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from datetime import UTC, datetime
from typing import Any

from celery import beat, signals
from celery.worker import WorkController, state
from django.utils.module_loading import autodiscover_modules

from agentserver.background import periodic
from agentserver.celery import app
from agentserver.serving import process

logger = logging.getLogger(__name__)

_STOP_SECONDS = 5


class LocalScheduler(beat.Scheduler):
    """Starts each due task without the broker, so that crons and webhooks need no Redis."""

    producer = None

    def apply_async(self, entry: Any, producer: Any = None, advance: bool = True, **_: Any) -> Any:
        entry = self.reserve(entry) if advance else entry
        return self.app.tasks[entry.task].apply()


class Scheduler(LocalScheduler):
    """Beat's scheduler, with no file of its own: whatever is due is written in PostgreSQL."""

    resources = ExitStack()

    def close(self) -> None:
        self.resources.close()
        process.exit_soon(0)


@signals.beat_init.connect
def _start(sender: Any, **_: Any) -> None:
    autodiscover_modules("tasks")
    socket.setdefaulttimeout(None)  # Celery sets one, which the app's own clients must not inherit.
    if is_own_process := isinstance(sender.scheduler, Scheduler):
        sender.scheduler.resources = process.hold(
            process.serving("scheduler"), consuming(periodic.QUEUE)
        )
    schedule = {name: _entry(name, every()) for name, every in periodic.intervals.items()}
    sender.scheduler.update_from_dict(schedule)
    if is_own_process:
        logger.info("scheduler is ready")


def _entry(name: str, interval: float) -> dict[str, Any]:
    return {
        "task": name,
        "schedule": interval,
        # Due at once, or a scheduler that restarts more often than the interval would never do it.
        "last_run_at": datetime.fromtimestamp(0, UTC),
    }


@asynccontextmanager
async def in_this_process(*other_queues: str) -> AsyncIterator[None]:
    """Beat and its worker on threads, for a script that is a whole deployment."""
    autodiscover_modules("tasks")
    service = beat.EmbeddedService(app, thread=True, scheduler_cls=LocalScheduler)
    service.start()
    async with consuming(periodic.QUEUE, *other_queues):
        try:
            yield
        finally:
            await asyncio.to_thread(service.stop)


@asynccontextmanager
async def consuming(*queues: str) -> AsyncIterator[None]:
    """Run a Celery worker on a thread."""
    controller = WorkController(
        app=app,
        hostname=f"scheduler-{os.getpid()}@{socket.gethostname()}",
        queues=list(queues),
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    stopping = threading.Event()

    def consume() -> None:
        controller.start()
        if not stopping.is_set():
            logger.critical("The Celery worker has stopped, so this process exits")
            os._exit(1)

    consumer = threading.Thread(target=consume, name="celery", daemon=True)
    consumer.start()
    try:
        yield
    finally:
        stopping.set()
        state.should_stop = 0
        await asyncio.to_thread(consumer.join, _STOP_SECONDS)
