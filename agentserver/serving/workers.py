"""The two kinds of Celery process: one executes runs, the other does chores."""

import logging
import signal
import socket
from datetime import UTC, datetime
from typing import Any

from celery.beat import EmbeddedService
from celery.exceptions import WorkerShutdown
from celery.worker import WorkController
from django.utils.module_loading import autodiscover_modules

from agentserver.celery import app
from agentserver.core import bridge, chores
from agentserver.serving.process import held, serving
from runs import wakeups
from runs.execution.worker import Worker

logger = logging.getLogger(__name__)


def execute_runs(slots: int) -> None:
    worker = Worker(slots)
    wakeups.listeners.append(worker.take_hint)
    with held(serving("worker"), _on_loop), held(worker.running(), _on_loop):
        logger.info("worker is ready with %d slots", slots)
        # The task only wakes the worker's loop, so it needs no thread of its own.
        _consume(wakeups.QUEUE, on_stop=worker.stop_claiming, pool="solo")


def do_chores() -> None:
    autodiscover_modules("tasks")
    with held(serving("scheduler"), _on_loop):
        app.conf.beat_schedule = {
            name: _chore_entry(name, every()) for name, every in chores.intervals.items()
        }
        beat = EmbeddedService(app, thread=True, scheduler_cls="celery.beat:Scheduler")
        beat.start()
        logger.info("scheduler is ready")
        _consume(chores.QUEUE, pool="threads", concurrency=len(chores.intervals) + 2)


def _chore_entry(name: str, interval: float) -> dict[str, Any]:
    return {
        "task": name,
        "schedule": interval,
        "options": {"queue": chores.QUEUE, "expires": interval + 60},
        # Due at once, or a scheduler that restarts more often than the interval would never do it.
        "last_run_at": datetime.fromtimestamp(0, UTC),
    }


def _on_loop(coroutine: Any) -> Any:
    return bridge.spawn(coroutine).result()


def _consume(queue: str, on_stop: Any = None, **options: Any) -> None:
    """Take messages until SIGTERM or SIGINT."""

    def stop(*_: Any) -> None:
        if on_stop:
            on_stop()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        raise WorkerShutdown(0)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    WorkController(
        app=app,
        hostname=f"{queue}@{socket.gethostname()}",
        queues=[queue],
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        **options,
    ).start()
