"""`agentserver check-backend`: test the configured checkpointer and store."""

from typing import Any

from django.core.management.base import BaseCommand, CommandError

from agentserver.background import eventloop
from agentserver.management import backend_checks


class Command(BaseCommand):
    help = "Test the configured checkpointer and store, on scratch data that is then removed."
    requires_system_checks = ()

    def handle(self, **_: Any) -> None:
        outcomes = eventloop.spawn(backend_checks.run_checks()).result()
        for outcome in outcomes:
            self.stdout.write(f"{outcome.name}: {outcome.verdict}")
            for failure in outcome.failures:
                self.stdout.write(f"  {failure}")
        if failed := [outcome.name for outcome in outcomes if outcome.failures]:
            raise CommandError(f"Failed: {', '.join(failed)}")
