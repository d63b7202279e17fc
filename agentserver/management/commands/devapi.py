"""`agentserver devapi`: the API and the scheduler in one process, for `dev`."""

from typing import Any

from agentserver.background import lifespan
from agentserver.management.commands import api
from agentserver.serving import scheduler


class Command(api.Command):
    help = "Serves the API and does the scheduler's work too, which saves `dev` a process."

    def handle(self, *args: Any, **options: Any) -> None:
        lifespan.register(lambda role: scheduler.in_this_process())
        super().handle(*args, **options)
