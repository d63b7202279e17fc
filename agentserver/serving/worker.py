"""The worker, as a bootstep of `celery -A agentserver worker`.

Celery's own process takes the hints, the signals and `celery inspect`, and supervises the
processes that execute runs. With `--processes 0` it executes them itself.
"""

import logging
import os
import signal
import socket
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from celery import bootsteps, signals
from celery.apps.worker import Worker as CeleryWorker
from celery.exceptions import SecurityWarning
from celery.worker import state as celery_state
from celery.worker.control import inspect_command
from django.conf import settings

from agentserver import graphs as project_graphs
from agentserver.celery import app
from agentserver.encoding import Json
from agentserver.project.env import ConfigError
from agentserver.serving import process
from agentserver.serving.supervision import child, planning
from agentserver.serving.supervision.forkserver import ForkServer
from agentserver.serving.supervision.supervisor import Supervisor
from runs.execution.worker import Worker

logger = logging.getLogger(__name__)


def serve(
    slots: int | None = None,
    processes: int | str | None = None,
    graphs: Sequence[str] | str | None = None,
    *,
    preloads: bool = True,
) -> int:
    """Be a worker until a signal says to stop, and give the exit status.

    Call it on the main thread of a process that has set Django up and has started no other thread.
    Arguments that are left out come from the environment. Without `preloads`, the worker takes
    less memory, and longer to replace a process.
    """
    # That warning is about pickled messages, which this worker does not accept.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    worker = app.Worker(
        hostname=f"worker-{os.getpid()}@{socket.gethostname()}",
        concurrency=slots,
        processes=processes,
        graphs=graphs,
        preloads=preloads,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    worker.start()
    return worker.exitcode or 0


class RunLoop(bootsteps.StartStopStep):
    """Has runs executed while the worker lives, and drains them when it stops."""

    def __init__(self, parent: Any, beat: bool = False, **options: Any) -> None:
        # Not in the worker that beat or a script embeds, which is a bare controller.
        self.enabled = isinstance(parent, CeleryWorker)
        self._resources = ExitStack()
        self._failure: str | None = None
        if not self.enabled:
            return
        try:
            _check(parent, beat)
            self._plan = planning.plan(
                parent.concurrency,
                options.get("processes"),
                options.get("graphs"),
                (parent.max_memory_per_child or 0) / 1024 or settings.MAX_MEMORY_MB,
                preloads=options.get("preloads", True),
            )
        except ConfigError as error:
            sys.exit(f"agentserver: {error}")
        # Now, before Celery's other steps make their threads and connections.
        self._forks = ForkServer(child.main) if self._plan.processes else None

    def start(self, parent: Any) -> None:
        plan = self._plan
        self._runs: Supervisor | Worker
        if self._forks:
            self._runs, resources = Supervisor(plan, self._forks, self._give_up), []
        else:
            project_graphs.load_only(plan.graphs)
            self._runs, resources = Worker(plan.slots, plan.graphs), [process.serving("worker")]
        signals.worker_shutting_down.connect(self._begin_to_stop)
        self._resources = process.hold(*resources, self._runs.running())
        if self._failure:
            self._resources.close()
            sys.exit(self._failure)
        parent.runs = self._runs
        if not self._runs.is_stopping:
            among = f" in {plan.processes} processes" * (plan.processes > 1)
            logger.info("worker is ready with %d slots%s", plan.slots, among)

    def stop(self, parent: Any) -> None:
        self._runs.stop_claiming()
        if hasattr(parent, "runs"):
            logger.info("worker is stopping")
        socket.setdefaulttimeout(None)  # Celery has just set one, which graphs must not inherit.
        self._resources.close()
        if self._failure and hasattr(parent, "runs"):
            logger.critical("%s", self._failure.removeprefix("agentserver: "))
        self.terminate(parent)

    def terminate(self, parent: Any) -> None:
        process.exit_soon(parent.exitcode or 0)

    def _give_up(self, message: str) -> None:
        self._failure, celery_state.should_stop = message, 1

    def _begin_to_stop(self, **_: Any) -> None:
        """Stop claiming at the signal, before Celery waits for the broker.

        A second signal kills.
        """
        self._runs.stop_claiming()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)


def _check(worker: Any, beat: bool) -> None:
    if beat:
        raise ConfigError(
            "--beat would fork this process. Run `celery -A agentserver beat` beside it."
        )
    if (pool := worker.pool_cls.__module__.rpartition(".")[2]) not in ("solo", "thread"):
        raise ConfigError(
            f"--pool {pool} is not supported: runs execute on event loops. Use --processes."
        )
    if not worker.options.get("concurrency") and not app.conf.worker_concurrency:
        raise ConfigError("A worker needs --concurrency (N_JOBS_PER_WORKER) above 0.")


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
