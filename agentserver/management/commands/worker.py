from typing import Any

from django.conf import settings
from django.core.management.base import CommandError, CommandParser

from agentserver.management.base import ServingCommand
from agentserver.serving.workers import execute_runs


class Command(ServingCommand):
    help = "Execute runs in one Celery worker."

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
        execute_runs(n_jobs_per_worker)
