"""`agentserver preparedev`: migrate the database and make the first admin account, for `dev`."""

import secrets
import shlex
import sys
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError
from django.db import OperationalError

from agentserver.project import devservices
from agentserver.project.config import config_path


class Command(BaseCommand):
    help = "Readies the database for `dev`, which runs this before it starts its processes."
    requires_system_checks: list[str] = []

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
        except OperationalError as error:
            variable = settings.DATABASE_ADDRESS.variable
            raise CommandError(f"Cannot use the database at {variable}: {error}") from None
        # Steps that need the tables go here. What they print appears just above the URLs.
        self.stdout.write(_ensure_admin_account())


def _ensure_admin_account() -> str:
    """Create a superuser if there can and should be one, and say how to sign in."""
    users: Any = get_user_model()._default_manager
    create = _command("createsuperuser")
    if settings.AUTH_USER_MODEL != "auth.User":  # It may need any fields.
        return f"To make a superuser for the admin, run:\n  {create}"
    if first := users.filter(is_superuser=True).order_by("pk").first():
        change = _command("changepassword", first.username)
        return f"Sign in to the admin as {first.username}. For a new password, run:\n  {change}"
    if users.filter(username="admin").exists():
        return f"The admin has no superuser. To make one, run:\n  {create}"
    password = secrets.token_urlsafe(12)
    users.create_superuser("admin", password=password)
    return f"Sign in to the admin as admin, with this password (shown only once): {password}"


def _command(*arguments: str) -> str:
    """A command line that works in any directory, with no virtual environment activated."""
    config = ["--config", str(config_path())]
    if (data_dir := devservices.default_data_dir()) != config_path().parent / devservices.USUAL_DIR:
        config += ["--data-dir", str(data_dir)]
    if settings.SETTINGS_MODULE != "agentserver.settings":
        config += ["--settings", settings.SETTINGS_MODULE]
    return shlex.join([sys.executable, "-m", "agentserver", *arguments, *config])
