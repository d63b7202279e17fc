from typing import Any

from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError
from django.db import OperationalError


class Command(BaseCommand):
    help = "Readies the database for `dev`, which runs this before it starts its processes."
    requires_system_checks: list[str] = []

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
        except OperationalError as error:
            raise CommandError(f"Cannot use the database at DATABASE_URI: {error}") from None
        # Steps that need the tables go here. What they print appears just above the URLs.
