"""Cancelling and rolling back a run from the admin."""

from uuid import UUID

from django.http import HttpRequest

from agentserver.api.errors import Conflict
from agentserver.console import audit
from runs import operations
from runs.models import CancelAction, Run
from threads import access


def stop(request: HttpRequest, thread_id: UUID, run_id: UUID, how: str) -> None:
    """Stop a run, or raise `Conflict` if that would change nothing. Call it in a transaction."""
    access.try_lock(thread_id)
    run = Run.objects.only("status", "cancel_action", "cancelled_by").filter(pk=run_id).first()
    if not run or run.finished:
        raise Conflict("The run has ended already.")
    if run.cancel_action in (how, CancelAction.ROLLBACK):
        raise Conflict(under_way(run))
    operations.cancel(audit.caller(request), thread_id, [run_id], how)


def under_way(run: Run) -> str:
    """What has been asked of a run that has not stopped yet, or nothing."""
    if run.finished or not run.cancel_action:
        return ""
    by = f" by {run.cancelled_by}" if run.cancelled_by else ""
    if run.cancel_action == CancelAction.ROLLBACK:
        return f"The run is already being rolled back{by}. What it has written will be erased."
    return f"The run is already being cancelled{by}."
