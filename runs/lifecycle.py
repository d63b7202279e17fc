"""Every change of a run's status but the claim, and the thread's queue that follows from it.

All of it happens under the thread's lock, and the run's row is locked second.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from uuid import UUID

from django.conf import settings
from django.db import transaction

from agentserver.core.changes import Changes, atomic_changes
from agentserver.core.encoding import Json
from agentserver.core.events import writer
from agentserver.core.events.closing import Closing
from agentserver.core.events.entries import EventId
from agentserver.core.rows import Columns
from agentserver.core.telemetry import metrics
from runs import aftermath, audit, signals, wakeups
from runs.audit import Reason
from runs.models import CancelAction, Cause, Lease, Run, RunStatus, Transition
from threads import access, log, operations, snapshots
from threads.checkpoints import api as checkpoints
from threads.models import Thread, ThreadStatus
from threads.snapshots import Summary

GONE = {"error": "RunDeleted", "message": "The run was rolled back or deleted."}

_LOCKED = Columns(Run, defer=["kwargs", "private", "metadata", "before_command"])
_LOCK_AFTER_ITS_THREAD = f"""
    SELECT {_LOCKED.sql} FROM runs_run
    WHERE run_id = %(run)s AND thread_id IS NOT DISTINCT FROM thread.thread_id FOR NO KEY UPDATE
"""


@dataclass(frozen=True)
class Outcome:
    """How an attempt ended. The status `pending` hands the run back to the queue."""

    status: str
    reason: Reason
    error: Json | None = None
    summary: Summary | None = None
    last_event: EventId | None = None
    """Known only to the worker that made the attempt."""
    private_keys: list[str] | None = None


def timed_out() -> Outcome:
    message = f"The run took more than {settings.BG_JOB_TIMEOUT_SECS:g} s."
    error = {"error": "TimeoutError", "message": message}
    return Outcome(RunStatus.TIMEOUT, Reason(Cause.TIMEOUT), error)


def lock_run(run_id: UUID) -> Run | None:
    """Waits for checkpoint writes in flight, and holds off later ones."""
    return _LOCKED.one("WHERE run_id = %(id)s FOR NO KEY UPDATE", {"id": run_id})


def enqueue(changes: Changes, thread: Thread, run: Run, reason: Reason) -> None:
    changes.insert(run)
    changes.insert(audit.transition(run, RunStatus.PENDING, reason, thread.now))
    changes.update(thread, unfinished_runs=thread.unfinished_runs + 1)
    if not thread.running_run_id and (thread.ready_at is None or run.due_at < thread.ready_at):
        changes.update(thread, next_run_id=run.pk, ready_at=run.due_at)
    snapshots.touch(changes, thread)
    _call_a_worker(thread)


def finish(run: Run, outcome: Outcome) -> bool:
    """End a worker's attempt, unless it has lost the run. Tells whether the thread has more."""
    with atomic_changes() as changes:
        thread, row = access.try_lock_with(run.thread_id, _LOCK_AFTER_ITS_THREAD, {"run": run.pk})
        current = _LOCKED.instance(row) if any(row) else None
        if not thread:
            writer.forget(run.thread_id)
        if not (thread and current and _is_attempt(current, run.attempt)):
            return False
        _conclude(changes, thread, current, outcome)
        _advance(changes, thread)
        return thread.ready_at is not None


def recover(changes: Changes, thread: Thread, run: Run, *, overdue: bool, bare: bool) -> None:
    """Settle a locked run whose lease has lapsed: back to the queue, a bounded number of times.

    `bare` leaves the state off the thread's row, for when storing it is what fails.
    """
    changes.update(run, crashes=run.crashes + 1, checkpoint_id=aftermath.last_checkpoint_id(run))
    outcome = timed_out() if overdue else _after_a_crash(run)
    failed_midway = outcome.error and run.checkpoint_id != thread.checkpoint_id
    if (run.cancel_action or failed_midway) and not bare:
        outcome = replace(outcome, summary=_stored_state(run))
    _conclude(changes, thread, run, outcome)
    _advance(changes, thread)
    _call_a_worker(thread)


def _after_a_crash(run: Run) -> Outcome:
    if run.crashes <= settings.BG_JOB_MAX_RETRIES:
        return Outcome(RunStatus.PENDING, Reason(Cause.LOST_LEASE))
    message = f"The run lost its worker {run.crashes} times, and is not tried again."
    error = {"error": "RunsExceededMaxAttempts", "message": message}
    return Outcome(RunStatus.ERROR, Reason(Cause.LOST_LEASE), error)


def cancel(
    changes: Changes, thread: Thread, run_ids: Iterable[UUID], action: str, reason: Reason
) -> None:
    """End pending runs now. A running one is marked, and ends when its attempt does."""
    if action == CancelAction.ROLLBACK:
        checkpoints.require("rollback")
    for run in filter(None, map(lock_run, run_ids)):
        if run.finished or run.cancel_action in (action, CancelAction.ROLLBACK):
            continue
        changes.update(
            run,
            cancel_action=action,
            cancel_reason=reason.cause,
            cancelled_by=reason.actor,
            superseded_by=reason.superseded_by,
        )
        if run.status == RunStatus.RUNNING:
            changes.insert(audit.transition(run, Transition.CANCELLING, reason, thread.now))
            transaction.on_commit(partial(wakeups.stop_attempt, run.pk))
        else:
            summary = _stored_state(run) if run.attempt else None
            _conclude(changes, thread, run, Outcome(RunStatus.INTERRUPTED, reason, None, summary))
        changes.flush()
    _advance(changes, thread)
    _call_a_worker(thread)


def abandon(run: Run, reason: Reason, changes: Changes, thread: Thread) -> None:
    """Account for an unfinished run that goes with its thread."""
    changes.insert(audit.transition(run, Transition.DELETED, reason, thread.now))
    signals.ended.send(Run, run=run, status=Transition.DELETED, summary=None)
    if run.status == RunStatus.RUNNING:
        changes.delete(Lease(pk=run.pk))
        transaction.on_commit(partial(wakeups.stop_attempt, run.pk))


def _is_attempt(run: Run, attempt: int) -> bool:
    return run.status == RunStatus.RUNNING and run.attempt == attempt


def _conclude(changes: Changes, thread: Thread, run: Run, outcome: Outcome) -> None:
    if run.status == RunStatus.RUNNING:
        changes.delete(Lease(pk=run.pk))
        changes.update(thread, running_run_id=None)
    if outcome.last_event:
        changes.update(thread, log_number=outcome.last_event.number)
    if outcome.summary:
        changes.update(run, checkpoint_id=outcome.summary.checkpoint_id)
    if outcome.private_keys is not None:
        changes.update(run, private_keys=outcome.private_keys)
    # An accepted cancel takes effect even if the graph got to its end first.
    if run.cancel_action == CancelAction.ROLLBACK:
        outcome = Outcome(
            Transition.ROLLED_BACK, Reason.for_cancel_of(run), GONE, None, outcome.last_event
        )
    elif run.cancel_action:
        outcome = replace(
            outcome, status=RunStatus.INTERRUPTED, reason=Reason.for_cancel_of(run), error=None
        )
    changes.insert(audit.transition(run, outcome.status, outcome.reason, thread.now))
    changes.update(run, status=outcome.status, updated_at=thread.now)
    if outcome.status == RunStatus.PENDING:
        transaction.on_commit(partial(metrics.requeues.add, str(outcome.reason.cause)))
    else:
        _end(changes, thread, run, outcome)


def _end(changes: Changes, thread: Thread, run: Run, outcome: Outcome) -> None:
    changes.update(run, error=outcome.error, ended_at=thread.now)
    changes.update(thread, unfinished_runs=thread.unfinished_runs - 1)
    if outcome.summary:
        snapshots.record(changes, thread, outcome.summary, run.config)
    if outcome.status in (RunStatus.ERROR, RunStatus.TIMEOUT):
        changes.update(thread, resting_status=ThreadStatus.ERROR, error=outcome.error)
    if run.discard_after_seconds is not None and not thread.unfinished_runs:
        operations.discard(changes, thread, run.discard_after_seconds)
    signals.ended.send(Run, run=run, status=outcome.status, summary=outcome.summary)
    if outcome.status == Transition.ROLLED_BACK:
        _erase(changes, thread, run)
    if run.attempt:
        changes.update(thread, run_config=None)
        _close_log(changes, thread, run, outcome)
    else:
        transaction.on_commit(partial(writer.announce_end, thread.pk, run.pk))


def _erase(changes: Changes, thread: Thread, run: Run) -> None:
    """The thread's row still shows the state from before the run, so only its traces must go."""
    if run.first_epoch:
        checkpoints.roll_back(thread.pk, run.pk)
        transaction.on_commit(partial(writer.erase, thread.pk, run.first_epoch, thread.log_tail))
    if not thread.unfinished_runs:
        before = thread.config.get("configurable", {})
        names = {key: before[key] for key in ("graph_id", "assistant_id") if key in before}
        changes.update(thread, metadata={**thread.metadata, **names})
    changes.delete(run)


def _close_log(changes: Changes, thread: Thread, run: Run, outcome: Outcome) -> None:
    # Ending a run for an absent worker takes a new epoch, which shuts that worker out of the log.
    epoch = thread.log_epoch if outcome.last_event else log.next_epoch(thread)
    closing = Closing(str(run.pk), thread.log_tail, epoch, outcome.error)
    entry = closing.entry(thread.pk)
    changes.update(
        thread, log_epoch=epoch, log_number=entry.last.number, log_closing=closing.stored()
    )
    if outcome.status != Transition.ROLLED_BACK:
        changes.update(run, log_closing=closing.stored())
    transaction.on_commit(partial(writer.append, entry))


def _advance(changes: Changes, thread: Thread) -> None:
    """Point the thread at its next run, so that a claim reads one row whatever the queue holds."""
    upcoming = None
    if thread.unfinished_runs and not thread.running_run_id:
        changes.flush()
        waiting = Run.objects.filter(thread=thread, status=RunStatus.PENDING)
        upcoming = waiting.order_by("due_at").values_list("pk", "due_at").first()
    next_run_id, ready_at = upcoming or (None, None)
    changes.update(thread, next_run_id=next_run_id, ready_at=ready_at)
    snapshots.touch(changes, thread)


def _call_a_worker(thread: Thread) -> None:
    if thread.ready_at and thread.ready_at <= thread.now:
        transaction.on_commit(wakeups.call_a_worker)


def _stored_state(run: Run) -> Summary | None:
    if run.cancel_action == CancelAction.ROLLBACK:
        return None
    access.try_lock(run.thread_id)  # Held already. This allows the time that user code needs.
    return aftermath.summary_now(run)
