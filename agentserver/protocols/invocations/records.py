"""Finding, settling and removing invocations, as the handlers of their threads allow."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db.models import Q
from django.db.models.functions import Now

from agentserver.api.errors import NotFound
from agentserver.auth.callers import Caller
from agentserver.encoding import Json
from agentserver.protocols.invocations import results
from agentserver.protocols.invocations.models import Invocation
from runs import operations
from runs.models import CancelAction, Cause, Run, RunStatus
from threads import access, derived
from threads.snapshots import Summary


def key(user_id: str, invocation_id: str) -> UUID:
    """An invocation's primary key. It includes the user, so nobody can probe another's ids."""
    return UUID(bytes=hashlib.sha256(f"{invocation_id}\0{user_id}".encode()).digest()[:16])


def readable(caller: Caller, user_id: str, invocation_id: str) -> Invocation:
    invocation = Invocation.objects.filter(pk=key(user_id, invocation_id)).first()
    if invocation is None:
        raise _not_found(invocation_id)
    _require(invocation, access.allowed(caller, "read", invocation.thread_id))
    return invocation


def cancel(caller: Caller, user_id: str, invocation_id: str) -> Json:
    invocation = readable(caller, user_id, invocation_id)
    run_ids = [invocation.run_id] if invocation.run_id else []
    _require(invocation, operations.may_cancel(caller, invocation.thread_id, run_ids))
    if invocation.run_id and not invocation.result:
        with suppress(NotFound):  # It ended just now.
            action = CancelAction.INTERRUPT
            operations.cancel(caller, invocation.thread_id, [invocation.run_id], action)
        invocation.result = result_of(invocation.pk)
    return envelope(invocation, "cancelling")


def progress(invocation: Invocation) -> Json:
    """An invocation's envelope with its current status."""
    if invocation.result:
        return envelope(invocation)
    started = Run.objects.filter(run_id__in=[invocation.run_id], attempt__gt=0).exists()
    return envelope(invocation, "in_progress" if started else "queued")


def envelope(invocation: Invocation, status: str = "queued") -> Json:
    """An invocation as clients see it. `status` applies only until it has a result."""
    return {
        "id": invocation.invocation_id,
        "status": status,
        "agent_session_id": invocation.session_id,
        **(invocation.result or {}),
    }


def result_of(invocation_key: UUID) -> Any:
    """An invocation's result, or None until it ends. A deleted one counts as cancelled."""
    found = Invocation.objects.filter(pk=invocation_key).values_list("result", flat=True)
    return next(iter(found), results.CANCELLED)


def settle(run: Run, status: str, summary: Summary | None, **_: Any) -> None:
    """Store an invocation's result, in the transaction that ends its run."""
    if derived.is_derived(run.thread_id):
        result = _result(run, status, summary)
        Invocation.objects.filter(run_id=run.pk).update(result=result, ended_at=Now())


def delete_with_threads(thread_ids: Sequence[UUID], **_: Any) -> None:
    if sessions := list(filter(derived.is_derived, thread_ids)):
        Invocation.objects.filter(thread_id__in=sessions).delete()


def _result(run: Run, status: str, summary: Summary | None) -> Json:
    if status == RunStatus.SUCCESS and isinstance(summary, results.TurnSummary):
        return summary.result
    if status in (RunStatus.SUCCESS, RunStatus.ERROR, RunStatus.TIMEOUT):
        return results.INTERNAL_ERROR
    return results.STEERED if run.cancel_reason == Cause.STRATEGY else results.CANCELLED


def _require(invocation: Invocation, allowed: Q) -> None:
    try:
        if allowed:
            access.find(invocation.thread_id, allowed)
    except NotFound:
        raise _not_found(invocation.invocation_id) from None


def _not_found(invocation_id: str) -> NotFound:
    return NotFound(f"Invocation {invocation_id} not found.")
