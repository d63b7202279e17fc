"""`agentserver api`: serve the API and the admin."""

from typing import Any

from django.core.management.base import CommandParser
from starlette.types import ASGIApp

from agentserver.management.base import ServingCommand
from agentserver.project import env


class Command(ServingCommand):
    help = "Serve the API and the admin in one process."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--host", default=env.text("LANGGRAPH_SERVER_HOST", "127.0.0.1"))
        parser.add_argument("--port", type=int, default=2024)

    def handle(self, *args: Any, host: str, port: int, **options: Any) -> None:
        # Importing Daphne installs Twisted's reactor, which --help has no need of.
        from agentserver.serving.daphne import serve

        serve(self.application(), host, port)

    def application(self) -> ASGIApp:
        from agentserver.asgi import application

        return application
