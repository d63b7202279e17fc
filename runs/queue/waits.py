"""Runs that wait for other runs: lending them room, refusing a deadlock, and cancelling with them.

How the room is lent is in `runs.queue.policy`.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Now

from agentserver import db
from agentserver.api.errors import Conflict
from agentserver.runtime.calling_run import CallingRun
from runs import lifecycle, wakeups
from runs.audit import Reason
from runs.models import UNFINISHED, CancelAction, Cause, Lease, Run, RunStatus, Wait
from runs.queue import limits
from threads import access

_ONE_AT_A_TIME = "SELECT pg_advisory_xact_lock(hashtextextended('waits', 0))"


class SelfWaitError(Conflict):
    """A run asked to wait for a run that cannot start until the first has ended."""

    def __init__(self, whose: str) -> None:
        super().__init__(
            f"A run cannot wait for a run on {whose}: the thread executes one run at a time, "
            "so the wait would never end. Use another thread, or none, or start the run with "
            "runs.create and do not wait for it."
        )


@dataclass(frozen=True)
class Waiter:
    """The run that sent a request."""

    run: Run
    request: CallingRun


def caller(request: CallingRun | None) -> Waiter | None:
    runs = Run.objects.only("thread", "priority", "fairness_group")
    run = runs.filter(pk=request.run_id).first() if request else None
    return Waiter(run, request) if run and request else None


def begin(waiter: Waiter, run: Run, behind: UUID | None) -> int:
    """Record a wait under the lock of `run`'s thread, and give its depth.

    `behind` is the run that must end before `run` can.
    """
    if behind == waiter.run.pk:
        raise SelfWaitError("its own thread")
    if behind:  # Or two runs that began to wait for each other at once would both be let through.
        db.execute(_ONE_AT_A_TIME, {})
    own = Lease.objects.filter(pk=waiter.run.pk).values_list("depth", flat=True).first()
    depth = max(_runs_above(waiter.run, behind), own or 0) + 1
    wait = Wait(
        request_id=waiter.request.request_id,
        waiter_id=waiter.run.pk,
        attempt=waiter.request.attempt,
        waiter_thread_id=waiter.run.thread_id,
        run_id=run.pk,
        thread_id=run.thread_id,
        depth=depth,
    )
    Wait.objects.bulk_create([wait], ignore_conflicts=True)
    transaction.on_commit(wakeups.call_all_workers)  # A full worker may now have room to lend.
    return depth


def _runs_above(waiter: Run, behind: UUID | None) -> int:
    """The length of the longest chain of runs that wait for the waiter."""
    most, threads = limits.config().run.max_depth, {waiter.thread_id}
    for length in range(most):
        waits = Wait.objects.filter(_is_live(), thread_id__in=threads)
        above = dict(waits.values_list("waiter_id", "waiter_thread_id"))
        if behind in above:
            raise SelfWaitError("the thread of a run that waits for it")
        if not (threads := set(above.values())):
            return length
    raise Conflict(f"Runs may wait for each other at most {most} deep (limits.run.max_depth).")


@transaction.atomic
def join(waiter: Waiter, run: Run) -> None:
    """Record a wait for a run that was admitted earlier."""
    thread = access.try_lock(run.thread_id, brief=True)
    if thread and Run.objects.filter(pk=run.pk, status__in=UNFINISHED).exists():
        begin(waiter, run, thread.running_run_id)
        lifecycle.refresh_depth(thread)


def hang_up(request: CallingRun) -> None:
    """End a wait whose request has gone."""
    settle(Wait.objects.filter(pk=request.request_id), live_too=True)


def after_ending(run: Run, status: str, **_: Any) -> None:
    if run.attempt and status not in (RunStatus.SUCCESS, RunStatus.ERROR):
        transaction.on_commit(partial(settle, Wait.objects.filter(waiter_id=run.pk)), robust=True)


def settle(waits: QuerySet[Wait], *, live_too: bool = False) -> None:
    """Remove lapsed waits, and cancel the children for which a stopped parent was waiting."""
    goes_on = Run.objects.filter(pk=OuterRef("waiter_id"), cancel_action=None)
    overdue = Lease.objects.filter(pk=OuterRef("waiter_id"), deadline__lte=Now())
    stopped = Q(~Exists(goes_on.exclude(status=RunStatus.TIMEOUT))) | Q(Exists(overdue))
    child = Run.objects.filter(
        pk=OuterRef("run_id"), parent_run_id=OuterRef("waiter_id"), status__in=UNFINISHED
    )
    over = waits if live_too else waits.filter(~_is_live() | stopped)
    pending = Exists(Run.objects.filter(pk=OuterRef("run_id"), status=RunStatus.PENDING))
    found: list[Any] = list(over.annotate(orphaned=Q(stopped, Exists(child)), pending=pending))
    for wait in (each for each in found if each.orphaned or each.pending):
        with transaction.atomic():
            if not (thread := access.try_lock(wait.thread_id)):
                continue
            Wait.objects.filter(pk=wait.pk).delete()
            if wait.orphaned:
                reason = Reason(Cause.PARENT, str(wait.waiter_id))
                lifecycle.cancel(thread, [wait.run_id], CancelAction.INTERRUPT, reason)
            else:
                lifecycle.refresh_depth(thread)
    Wait.objects.filter(pk__in=[wait.pk for wait in found]).delete()


def deepen() -> None:
    """Put each wait below those for its waiter, who may have been joined after it began to wait."""
    above = Wait.objects.filter(
        _is_live(), thread_id=OuterRef("waiter_thread_id"), depth__gte=OuterRef("depth")
    )
    deepest = Subquery(above.order_by("-depth").values("depth")[:1])
    shallow = Wait.objects.filter(_is_live()).annotate(above=deepest).filter(above__gt=0)
    for request_id, thread_id, depth in shallow.values_list("pk", "thread_id", "above"):
        with transaction.atomic():
            if thread := access.try_lock(thread_id, brief=True):
                Wait.objects.filter(pk=request_id).update(depth=depth + 1)
                lifecycle.refresh_depth(thread)


def _is_live() -> Q:
    waiter = Lease.objects.filter(pk=OuterRef("waiter_id"), attempt=OuterRef("attempt"))
    return Q(
        Exists(waiter), Exists(Run.objects.filter(pk=OuterRef("run_id"), status__in=UNFINISHED))
    )
