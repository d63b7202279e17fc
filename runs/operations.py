"""Finding, cancelling and deleting runs, as the handlers of their threads allow."""

from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from agentserver.api.errors import Conflict, NotFound
from agentserver.auth.callers import Caller
from runs import audit, bulk_cancel, lifecycle
from runs.audit import Reason
from runs.models import UNFINISHED, CancelAction, Cause, Run, RunStatus, Transition
from threads import access
from threads import operations as threads
from threads.models import Thread


def readable(caller: Caller, thread_id: UUID, run_id: UUID, *, result: bool = False) -> Run:
    """Find a run that the caller may read.

    `result` is for waiting: it skips the input, and finds a finished stateless run too.
    """
    allowed = access.allowed(caller, "read", thread_id, {"run_id": run_id})
    thread = access.find(thread_id, allowed, discarded=result)
    return _one(thread.runs.defer("kwargs", "private") if result else thread.runs.all(), run_id)


def of_thread(caller: Caller, thread_id: UUID) -> QuerySet[Run]:
    allowed = access.allowed(caller, "read", thread_id)
    allowed &= access.allowed(caller, "search", thread_id, {"metadata": {}})
    return access.find(thread_id, allowed).runs.order_by("-created_at")


def cancel(caller: Caller, thread_id: UUID, run_ids: Sequence[UUID], action: str) -> None:
    allowed = may_cancel(caller, thread_id, run_ids, action)
    if not _cancel(thread_id, allowed, Q(pk__in=run_ids), action, Reason.of(caller)):
        raise NotFound("No such run is pending or running.")


def may_cancel(
    caller: Caller, thread_id: UUID, run_ids: Sequence[UUID], action: str = CancelAction.INTERRUPT
) -> Q:
    which = {"run_ids": list(run_ids), "status": None}
    return access.allowed(caller, "update", thread_id, {"action": action, "metadata": which})


def cancel_for_disconnect(caller: Caller, run: Run) -> None:
    reason = Reason(Cause.DISCONNECT, caller.identity)
    _cancel(run.thread_id, Q(), Q(pk=run.pk), CancelAction.INTERRUPT, reason)


def cancel_by_status(caller: Caller, status: str, action: str) -> None:
    value = {"thread_id": None, "action": action, "metadata": {"run_ids": None, "status": status}}
    allowed = caller.authorize("threads", "update", value)
    wanted = Q() if status == "all" else Q(status=status)
    if status != RunStatus.RUNNING:
        bulk_cancel.cancel_unstarted(allowed, action, Reason.of(caller))
    left = Run.objects.filter(wanted, thread=OuterRef("pk"), status__in=UNFINISHED)
    busy = Thread.objects.filter(allowed, Exists(left), status="busy")
    for thread_id in list(busy.values_list("pk", flat=True)):
        _cancel(thread_id, allowed, wanted, action, Reason.of(caller))


def delete(caller: Caller, thread_id: UUID, run_id: UUID) -> None:
    """Remove the record. What a run wrote to the thread stays, so it must be over or not begun."""
    allowed = access.allowed(caller, "delete", thread_id, {"run_id": run_id})
    with transaction.atomic():
        thread = access.lock(thread_id, allowed)
        run = _one(thread.runs.defer("kwargs"), run_id)
        if run.attempt and not run.finished:
            raise Conflict(f"Run {run_id} has started. Cancel it first.")
        if run.status == RunStatus.PENDING:
            lifecycle.cancel(thread, [run_id], CancelAction.INTERRUPT, Reason.of(caller))
        audit.record(run, Transition.DELETED, Reason.of(caller), thread.now)
        run.delete()


def delete_with_threads(thread_ids: Sequence[UUID], caller: Caller, **_: Any) -> None:
    runs = Run.objects.filter(thread__in=thread_ids)
    unfinished = runs.filter(status__in=UNFINISHED).defer("kwargs").order_by("thread")
    for thread_id, of_thread in groupby(unfinished, attrgetter("thread_id")):
        thread = access.try_lock(thread_id)
        assert thread is not None
        for run in of_thread:
            lifecycle.abandon(thread, run, Reason.of(caller))
    runs.delete()


def threads_to_delete(assistant_id: UUID, caller: Caller, **_: Any) -> Callable[[], None]:
    """Ask the handler about an assistant's threads, and give what deletes those that it allows."""
    used = Thread.objects.filter(metadata__contains={"assistant_id": str(assistant_id)})
    thread_ids = list(used.values_list("pk", flat=True))
    allowed = caller.authorize("threads", "delete", {"thread_ids": thread_ids})

    def delete_them() -> None:
        locked = used.filter(allowed).order_by("pk").select_for_update(no_key=True)
        threads.delete_locked(list(locked.values_list("pk", flat=True)), caller)

    return delete_them


def _cancel(thread_id: UUID, allowed: Q, wanted: Q, action: str, reason: Reason) -> bool:
    with transaction.atomic():
        try:
            thread = access.lock(thread_id, allowed)
        except NotFound:
            return False
        runs = thread.runs.filter(wanted, status__in=UNFINISHED)
        if run_ids := list(runs.values_list("pk", flat=True)):
            lifecycle.cancel(thread, run_ids, action, reason)
        return bool(run_ids)


def _one(among: QuerySet[Run], run_id: UUID) -> Run:
    try:
        return among.get(pk=run_id)
    except Run.DoesNotExist:
        raise NotFound(f"Run {run_id} not found.") from None
