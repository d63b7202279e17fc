"""Runs that wait for other runs: lending them room, refusing a deadlock, and cancelling with them.

How the room is lent is in `runs.queue.policy`.
"""

from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now

from agentserver.api.errors import Conflict
from agentserver.db import prepared
from agentserver.runtime.calling_run import CallingRun
from runs import lifecycle, wakeups
from runs.audit import Reason
from runs.models import UNFINISHED, CancelAction, Cause, Lease, Run, RunStatus, Wait
from runs.queue import limits
from threads import access


class SelfWaitError(Conflict):
    """A run asked to wait for a run that cannot start until the first has ended."""

    def __init__(self, whose: str) -> None:
        super().__init__(
            f"A run cannot wait for a run on {whose}: the thread executes one run at a time, "
            "so the wait would never end. Use another thread, or none, or start the run with "
            "runs.create and do not wait for it."
        )


def caller(calling: CallingRun | None) -> Run | None:
    """The run that sent a request, with the number of the attempt that sent it."""
    runs = Run.objects.only("thread", "priority", "fairness_group")
    if calling and (run := runs.filter(pk=calling.run_id).first()):
        run.attempt = calling.attempt
        return run
    return None


def begin(waiter: Run, run: Run, running_run_id: UUID | None) -> None:
    """Record a wait, under the lock of `run`'s thread. `running_run_id` is what it is behind."""
    if running_run_id == waiter.pk:
        raise SelfWaitError("its own thread")
    most, depth, threads = limits.config().run.max_depth, 0, {waiter.thread_id}
    while threads:
        if (depth := depth + 1) > most:
            raise Conflict(
                f"Runs may wait for each other at most {most} deep (limits.run.max_depth)."
            )
        above = dict(
            _live().filter(thread_id__in=threads).values_list("waiter_id", "waiter_thread_id")
        )
        if running_run_id in above:
            raise SelfWaitError("the thread of a run that waits for it")
        threads = set(above.values())
    wait = Wait(
        waiter_id=waiter.pk,
        attempt=waiter.attempt,
        waiter_thread_id=waiter.thread_id,
        run_id=run.pk,
        thread_id=run.thread_id,
    )
    Wait.objects.bulk_create([wait], ignore_conflicts=True)
    transaction.on_commit(wakeups.call_all_workers)  # A full worker may now have room to lend.


@transaction.atomic
def join(waiter: Run, run: Run) -> None:
    """Record a wait for a run that was admitted earlier."""
    thread = access.try_lock(run.thread_id, brief=True)
    if thread and Run.objects.filter(pk=run.pk, status__in=UNFINISHED).exists():
        begin(waiter, run, thread.running_run_id)
        thread.next_awaited = True
        prepared.update(thread, ["next_awaited"])


def hang_up(waiter_id: UUID, run_id: UUID) -> None:
    """End a wait whose request has gone."""
    settle(Wait.objects.filter(waiter_id=waiter_id, run_id=run_id), live_too=True)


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
    found = list(over.annotate(orphaned=Q(stopped, Exists(child))))
    for wait in (each for each in found if each.orphaned):
        with transaction.atomic():
            if thread := access.try_lock(wait.thread_id):
                reason = Reason(Cause.PARENT, str(wait.waiter_id))
                lifecycle.cancel(thread, [wait.run_id], CancelAction.INTERRUPT, reason)
    Wait.objects.filter(pk__in=[wait.pk for wait in found]).delete()


def _live() -> QuerySet[Wait]:
    return Wait.objects.filter(_is_live())


def _is_live() -> Q:
    waiter = Lease.objects.filter(pk=OuterRef("waiter_id"), attempt=OuterRef("attempt"))
    return Q(
        Exists(waiter), Exists(Run.objects.filter(pk=OuterRef("run_id"), status__in=UNFINISHED))
    )
