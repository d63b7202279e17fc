"""`agentserver scheduler`: a preset of `celery beat`."""

from typing import Any

from agentserver.celery import app
from agentserver.management.base import ServingCommand


class Command(ServingCommand):
    help = "Fire crons, deliver webhooks, recover runs and remove what has expired."

    def handle(self, *args: Any, **options: Any) -> None:
        app.Beat(quiet=True, socket_timeout=None).run()
