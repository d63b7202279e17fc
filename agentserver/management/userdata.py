"""The base of the commands that export and erase a user."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from django.core.management.base import CommandError, CommandParser
from rest_framework.exceptions import APIException

from agentserver.background import eventloop
from agentserver.management.base import ServingCommand
from agentserver.serving.process import held, serving

STAFF = "(command line)"


class UserDataCommand(ServingCommand):
    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("identity", help="exactly as the auth handler returns it")

    @contextmanager
    def project_open(self) -> Iterator[None]:
        """Open the project's checkpointer and store. What its code prints goes to stderr."""
        with (
            redirect_stdout(sys.stderr),
            held(serving("scheduler"), lambda work: eventloop.spawn(work).result()),
        ):
            try:
                yield
            except APIException as error:
                raise CommandError(str(error.detail)) from None

    def warn_of(self, passed_over: list[str]) -> None:
        if passed_over:
            self.stderr.write(
                "These store namespaces seem to name the user, but privacy.store_namespaces does "
                f"not cover them, so they are left out: {', '.join(map(repr, passed_over))}"
            )
