"""The base of commands that work on a project."""

from django.core.management.base import BaseCommand, CommandParser


class ServingCommand(BaseCommand):
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: CommandParser) -> None:
        # Read by agentserver.cli, before settings load; declared here for --help.
        parser.add_argument("--config", help="the project's file (default: ./langgraph.json)")
