"""`agentserver dev`: run a whole deployment on this machine, and reload on edits."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand

from agentserver.embedded import devcommand


class Command(BaseCommand):
    help = (
        "Serves the project that --config names (./langgraph.json) with nothing else to set up. "
        "Embeds PostgreSQL unless DATABASE_URI is set, and Valkey unless REDIS_URI is."
    )
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        devcommand.add_arguments(parser)

    def run_from_argv(self, argv: list[str]) -> None:
        # Django's own ends by loading the settings, and with them a config that may be broken.
        self._called_from_command_line = True
        self.handle(**vars(self.create_parser(argv[0], argv[1]).parse_args(argv[2:])))

    def handle(self, *args: Any, **options: Any) -> None:
        devcommand.serve(options)
