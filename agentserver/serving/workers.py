"""The two kinds of Celery process: one executes runs, the other does chores."""

import asyncio
import logging
import os
import queue
import signal
import socket
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from celery.beat import EmbeddedService
from celery.worker import WorkController, state
from django.utils.module_loading import autodiscover_modules

from agentserver.celery import app
from agentserver.core import bridge, chores
from agentserver.serving.process import held, serving
from runs import wakeups
from runs.execution.worker import Worker

logger = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_EXIT_SECONDS = 5


def execute_runs(slots: int) -> None:
    worker = Worker(slots)
    wakeups.listeners.append(worker.take_hint)
    with held(serving("worker"), _on_loop):
        stop = _Stop()
        with held(worker.running(), _on_loop):
            # The task only wakes the worker's loop, so it needs no thread of its own.
            _consume([wakeups.QUEUE], stop, pool="solo")
            logger.info("worker is ready with %d slots", slots)
            status = stop.wait()
            worker.stop_claiming()
            logger.info("worker is stopping")
    _exit(status)


def do_chores() -> None:
    autodiscover_modules("tasks")
    with held(serving("scheduler"), _on_loop):
        _start_beat()
        stop, threads = _Stop(), len(chores.intervals) + 2
        consumer = _consume([chores.QUEUE], stop, pool="threads", concurrency=threads)
        logger.info("scheduler is ready")
        status = stop.wait()
        consumer.join(_EXIT_SECONDS)
    _exit(status)


@asynccontextmanager
async def in_this_process(slots: int) -> AsyncIterator[None]:
    """Runs and chores on one Celery worker, for a process that also serves HTTP."""
    autodiscover_modules("tasks")
    worker = Worker(slots)
    wakeups.listeners.append(worker.take_hint)
    async with worker.running():
        beat, threads = _start_beat(), len(chores.intervals) + 3
        consumer = _consume([wakeups.QUEUE, chores.QUEUE], pool="threads", concurrency=threads)
        try:
            yield
        finally:
            worker.stop_claiming()
            state.should_stop = 0
    await asyncio.to_thread(beat.stop)
    await asyncio.to_thread(consumer.join, _EXIT_SECONDS)


def _start_beat() -> Any:
    app.conf.beat_schedule = {
        name: _chore_entry(name, every()) for name, every in chores.intervals.items()
    }
    beat = EmbeddedService(app, thread=True, scheduler_cls="celery.beat:Scheduler")
    beat.start()
    return beat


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


class _Stop:
    """Waits for SIGTERM or SIGINT. A second signal ends the process at once."""

    def __init__(self) -> None:
        self.statuses: queue.SimpleQueue[int] = queue.SimpleQueue()  # Safe in a signal handler.
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda *_: self.statuses.put(0))

    def wait(self) -> int:
        # Not one long wait: a signal that the system gives another thread would not end it.
        while True:
            with suppress(queue.Empty):
                status = self.statuses.get(timeout=0.5)
                break
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        state.should_stop = 0
        return status


def _consume(queues: list[str], stop: _Stop | None = None, **options: Any) -> threading.Thread:
    """Off the main thread, so that stopping never waits for a broker that is away."""
    controller = WorkController(
        app=app,
        hostname=f"{queues[0]}@{socket.gethostname()}",
        queues=queues,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        **options,
    )

    def consume() -> None:
        try:
            controller.start()
        finally:
            if stop:
                stop.statuses.put(1)

    consumer = threading.Thread(target=consume, name="celery", daemon=True)
    consumer.start()
    return consumer


def _exit(status: int) -> None:
    """Python would wait for every thread, and a cancelled sync node may never return."""
    deadline = threading.Timer(_EXIT_SECONDS, os._exit, [status])
    deadline.daemon = True
    deadline.start()
    raise SystemExit(status)
