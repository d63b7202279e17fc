from typing import Any

from agentserver.management.base import ServingCommand
from agentserver.serving.workers import do_chores


class Command(ServingCommand):
    help = "Fire crons, deliver webhooks, recover runs and remove what has expired."

    def handle(self, *args: Any, **options: Any) -> None:
        do_chores()
