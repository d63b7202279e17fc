"""`agentserver worker`: a preset of `celery worker`."""

import os
import socket
import sys
import warnings
from typing import Any

from celery.exceptions import SecurityWarning
from django.conf import settings
from django.core.management.base import CommandError, CommandParser

from agentserver.celery import app
from agentserver.management.base import ServingCommand


class Command(ServingCommand):
    help = "Execute runs. This is `celery -A agentserver worker`, without its banner and gossip."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--n-jobs-per-worker",
            type=int,
            default=settings.N_JOBS_PER_WORKER,
            help="how many runs to execute at once (default: N_JOBS_PER_WORKER, or 10)",
        )

    def handle(self, *args: Any, n_jobs_per_worker: int, **options: Any) -> None:
        if n_jobs_per_worker < 1:
            raise CommandError("A worker needs --n-jobs-per-worker (N_JOBS_PER_WORKER) above 0.")
        # That warning is about pickled messages, which this worker does not accept.
        warnings.filterwarnings("ignore", category=SecurityWarning)
        worker = app.Worker(
            hostname=f"worker-{os.getpid()}@{socket.gethostname()}",
            concurrency=n_jobs_per_worker,
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        worker.start()
        sys.exit(worker.exitcode)
