"""Recording what staff do."""

from contextlib import AbstractContextManager, nullcontext
from uuid import UUID

from django.http import HttpRequest

from agentserver.auth.callers import Caller, User
from agentserver.console.models import StaffAction
from agentserver.db import encryption
from agentserver.encoding import dumps


def caller(request: HttpRequest, acting_for: User | None = None) -> Caller:
    """The staff member as a `Caller`. Django's permissions apply to it, and auth handlers don't."""
    return Caller(user=acting_for, staff=request.user.get_username())


def record(
    request: HttpRequest,
    action: str,
    subject: object,
    note: str = "",
    *,
    thread_id: UUID | None = None,
    run_id: UUID | None = None,
    transition_id: int | None = None,
) -> None:
    """Record a staff action. Call it in the action's transaction, so both commit together."""
    row = StaffAction(
        staff=request.user.get_username(),
        action=action,
        subject=str(subject),
        note=note,
        thread_id=thread_id,
        run_id=run_id,
        transition_id=transition_id,
    )
    keys: AbstractContextManager[None] = nullcontext()
    try:
        encryption.seal_json(dumps(note))
    except encryption.EncryptionError:  # Revoking an API key, say, must not need a tenant's key.
        row.note, keys = "(This note could not be encrypted.)", encryption.without_keys()
    with keys:
        row.save(force_insert=True)
