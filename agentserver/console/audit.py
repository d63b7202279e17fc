"""Recording what staff do."""

from uuid import UUID

from django.http import HttpRequest

from agentserver.auth.callers import Caller, User
from agentserver.console.models import StaffAction


def caller(request: HttpRequest, acting_for: User | None = None) -> Caller:
    """Django's permissions have decided already, so the app's handlers are not asked."""
    return Caller(user=acting_for, staff=request.user.get_username())


def record(
    request: HttpRequest,
    action: str,
    subject: object,
    note: str = "",
    *,
    thread_id: UUID | None = None,
    run_id: UUID | None = None,
) -> None:
    """Call it in the action's own transaction, so that neither is kept without the other."""
    StaffAction.objects.create(
        staff=request.user.get_username(),
        action=action,
        subject=str(subject),
        note=note,
        thread_id=thread_id,
        run_id=run_id,
    )
