"""`agentserver apikey`: create, list and revoke the built-in API keys."""

from typing import Any

from django.core.exceptions import ValidationError
from django.core.management.base import CommandError, CommandParser
from django.db import transaction

from agentserver.auth import callers
from agentserver.auth.models import ApiKey
from agentserver.console.models import StaffAction
from agentserver.management.base import ServingCommand


class Command(ServingCommand):
    help = "Manage the built-in API keys. Once one has been made, every request needs one."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("create", help="make a key and print it").add_argument("name")
        actions.add_parser("revoke", help="refuse a key from now on").add_argument("name")
        actions.add_parser("list", help="show each key's name, beginning and state")
        actions.add_parser("turn-off", help="delete every key, which opens the API to everyone")

    @transaction.atomic
    def handle(self, *args: Any, action: str, name: str = "", **options: Any) -> None:
        match action:
            case "create":
                self.stdout.write(_create(name))
                _record("add API key", f"API key {name}")
            case "revoke":
                if not (key := _named(name)).revoked_at:
                    key.revoke()
                    _record("revoke API key", f"API key {name}")
            case "list":
                for key in ApiKey.objects.all():
                    state = "revoked" if key.revoked_at else "active"
                    self.stdout.write(f"{key}\t{key.hint}\t{key.created_at:%Y-%m-%d}\t{state}")
            case "turn-off":
                if ApiKey.objects.all().delete()[0]:
                    _record("turn off API keys", "All API keys")


def _record(action: str, subject: str) -> None:
    StaffAction.objects.create(staff="(command line)", action=action, subject=subject)


def _create(name: str) -> str:
    if callers.config().path:
        raise CommandError(
            "This app has its own auth.path, so a built-in key would have no effect."
        )
    key = ApiKey(name=name)
    try:
        key.full_clean(exclude=["hint", "digest", "revoked_at"])
    except ValidationError as error:
        raise CommandError(f"{name!r}: {' '.join(error.messages)}") from None
    return key.issue()


def _named(name: str) -> ApiKey:
    try:
        return ApiKey.objects.get(name=name)
    except ApiKey.DoesNotExist:
        raise CommandError(f"There is no key named {name!r}.") from None
