"""The run loop, as a bootstep of `celery -A agentserver worker`."""

import logging
import signal
import socket
import sys
from contextlib import ExitStack
from typing import Any

from celery import bootsteps, signals
from celery.apps.worker import Worker as CeleryWorker
from celery.worker.control import inspect_command

from agentserver.celery import app
from agentserver.encoding import Json
from agentserver.serving import process
from runs.execution.worker import Worker

logger = logging.getLogger(__name__)


class RunLoop(bootsteps.StartStopStep):
    """Loads the project, executes runs while the worker lives, and drains them when it stops."""

    def __init__(self, parent: Any, beat: bool = False, **options: Any) -> None:
        # Not in the worker that beat or a script embeds, which is a bare controller.
        self.enabled = isinstance(parent, CeleryWorker)
        self._resources = ExitStack()
        if self.enabled and (refusal := _refusal(parent, beat)):
            sys.exit(f"agentserver: {refusal}")

    def start(self, parent: Any) -> None:
        self._runs = runs = Worker(parent.concurrency)
        signals.worker_shutting_down.connect(self._begin_to_stop)
        self._resources = process.hold(process.serving("worker"), runs.running())
        parent.runs = runs
        logger.info("worker is ready with %d slots", runs.slots)

    def stop(self, parent: Any) -> None:
        self._runs.stop_claiming()
        logger.info("worker is stopping")
        socket.setdefaulttimeout(None)  # Celery has just set one, which graphs must not inherit.
        self._resources.close()
        self.terminate(parent)

    def terminate(self, parent: Any) -> None:
        process.exit_soon(parent.exitcode or 0)

    def _begin_to_stop(self, **_: Any) -> None:
        """Stop claiming at the signal, before Celery waits for the broker.

        A second signal kills.
        """
        self._runs.stop_claiming()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)


def _refusal(worker: Any, beat: bool) -> str | None:
    if beat:
        return "--beat would fork this process. Run `celery -A agentserver beat` beside it."
    if (pool := worker.pool_cls.__module__.rpartition(".")[2]) not in ("solo", "thread"):
        return f"--pool {pool} is not supported: runs execute on the worker's own event loop."
    if not worker.options.get("concurrency") and not app.conf.worker_concurrency:
        return "A worker needs --concurrency (N_JOBS_PER_WORKER) above 0."
    return None


@inspect_command(alias="dump_active")
def active(state: Any, **_: Any) -> list[Json]:
    """List the runs under way."""
    runs = getattr(state.consumer.controller, "runs", None)
    return [
        {"id": str(run.pk), "name": run.graph_id, "thread_id": str(run.thread_id)}
        | {"attempt": run.attempt, "hostname": state.hostname}
        for run in (runs.under_way() if runs else ())
    ]


app.steps["worker"].add(RunLoop)
