"""`agentserver worker`: a preset of `celery worker`."""

import sys
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError, CommandParser

from agentserver.management.base import ServingCommand
from agentserver.serving import worker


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
        parser.add_argument(
            "--processes",
            help="how many processes share those runs, or auto for one on each core "
            "(default: AGENTSERVER_WORKER_PROCESSES, or 1)",
        )
        parser.add_argument(
            "--graphs",
            help="execute only these graphs, as a,b (default: AGENTSERVER_WORKER_GRAPHS, or all)",
        )

    def handle(self, *args: Any, n_jobs_per_worker: int, **options: Any) -> None:
        if n_jobs_per_worker < 1:
            raise CommandError("A worker needs --n-jobs-per-worker (N_JOBS_PER_WORKER) above 0.")
        sys.exit(worker.serve(n_jobs_per_worker, options["processes"], options["graphs"]))
