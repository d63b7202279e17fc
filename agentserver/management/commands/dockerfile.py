"""`agentserver dockerfile`: write the files from which the project's image is built."""

from typing import Any

from django.core.management.base import CommandParser

from agentserver.management.base import ServingCommand
from agentserver.shipping import command


class Command(ServingCommand):
    help = command.HELP

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        command.add_arguments(parser)

    def handle(self, **options: Any) -> None:
        command.write(options)
