"""Every change of a run's status but the claim, and the thread's queue that follows from it.

All of it happens under the thread's lock, and the run's row is locked second.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, Max, OuterRef, QuerySet

from agentserver import db
from agentserver.db import DATABASE_FAULTS, prepared
from agentserver.encoding import Json
from agentserver.events import writer
from agentserver.events.closing import Closing
from agentserver.events.entries import EventId
from agentserver.telemetry import metrics
from runs import audit, last_state, signals, wakeups
from runs.audit import Reason
from runs.models import DEFAULT_GROUP, CancelAction, Cause, Run, RunStatus, Transition, Wait
from runs.steps import endings
from threads import access, log, operations, snapshots
from threads.checkpoints import api as checkpoints
from threads.models import Thread, ThreadStatus
from threads.questions import Asking
from threads.snapshots import Summary

GONE = {"error": "RunDeleted", "message": "The run was rolled back or deleted."}

_CANCEL_FIELDS = ("cancel_action", "cancel_reason", "cancelled_by", "superseded_by")
_END_LEASE = f"DELETE FROM runs_lease WHERE run_id = %(run)s AND {db.UNCHANGED}"
_OUTCOME_FIELDS = ("status", "updated_at", "ended_at", "crashes", "lapses", "suspect", "error")
_LANE_FIELDS = ("due_at", "graph_id", "priority", "fairness_group", "suspect")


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
    raised: dict[str, Asking] | None = None
    """The interrupts that the attempt raised."""
    refused: bool = False
    """The run failed without harm to its thread, which keeps its status."""
    report: endings.Report | None = None


def timed_out() -> Outcome:
    message = f"The run took more than {settings.BG_JOB_TIMEOUT_SECS:g} s."
    error = {"error": "TimeoutError", "message": message}
    return Outcome(RunStatus.TIMEOUT, Reason(Cause.TIMEOUT), error)


def lock_run(run_id: UUID) -> Run | None:
    """Lock a run's row. That waits for checkpoint writes in flight, and holds off later ones."""
    return prepared.get(_to_lock, run_id)


def _to_lock() -> QuerySet[Run]:
    light = Run.objects.defer("kwargs", "private", "metadata", "before_command")
    return light.select_for_update(no_key=True)


@db.writing_together()
def enqueue(thread: Thread, run: Run, reason: Reason, *, depth: int = 0) -> None:
    """Store a new run. It has a `depth` if another run waits for it."""
    prepared.insert(run)
    audit.record(run, RunStatus.PENDING, reason, thread.now)
    thread.unfinished_runs += 1
    if not thread.running_run_id and (thread.ready_at is None or run.due_at < thread.ready_at):
        _put_next(thread, run, _depth(thread) if thread.ready_at else 0)
    thread.next_depth = max(depth, thread.next_depth or 0)
    snapshots.save(thread)
    _call_a_worker(thread)


@db.optimistic
def finish(run: Run, outcome: Outcome) -> bool:
    """End a worker's attempt, unless it has lost the run. Tells whether the thread has more."""
    if not (thread := access.try_lock(run.thread_id, brief=True)):
        writer.forget(run.thread_id)
        return False
    current = lock_run(run.pk)
    if not current or (current.status, current.attempt) != (RunStatus.RUNNING, run.attempt):
        return False
    _conclude(thread, current, outcome)
    _advance(thread)
    return thread.ready_at is not None


def recover(thread: Thread, run: Run, outcome: Outcome, checkpoint_id: str | None) -> None:
    """Settle a locked run that has lost its process. `checkpoint_id` is the last that it wrote."""
    run.checkpoint_id = checkpoint_id
    _conclude(thread, run, outcome)
    _advance(thread)
    _call_a_worker(thread)


def cancel(thread: Thread, run_ids: Iterable[UUID], action: str, reason: Reason) -> None:
    """End the runs that have not begun. The others are marked, and end once they have stopped."""
    if action == CancelAction.ROLLBACK:
        checkpoints.require("rollback")
    for run in filter(None, map(lock_run, run_ids)):
        if run.finished or run.cancel_action in (action, CancelAction.ROLLBACK):
            continue
        run.cancel_action, run.cancel_reason = action, reason.cause
        run.cancelled_by, run.superseded_by = reason.actor, reason.superseded_by
        run.save(update_fields=_CANCEL_FIELDS)
        if run.status == RunStatus.RUNNING:
            audit.record(run, Transition.CANCELLING, reason, thread.now)
            transaction.on_commit(partial(wakeups.stop_attempt, run.pk))
        elif run.attempt and action != CancelAction.ROLLBACK:
            transaction.on_commit(partial(_end_between_attempts, run.pk))
        else:
            _conclude(thread, run, Outcome(RunStatus.INTERRUPTED, reason))
    _advance(thread)
    _call_a_worker(thread)


def _end_between_attempts(run_id: UUID) -> None:
    """End a cancelled run that waits for another attempt. Its graph must first read its state.

    If this does not happen, the worker that claims the run sees the mark and ends it.
    """
    with suppress(*DATABASE_FAULTS, Run.DoesNotExist):
        run = Run.objects.defer("kwargs").get(pk=run_id, status=RunStatus.PENDING)
        summary = last_state.read_summary(run)
        with transaction.atomic():
            thread, current = access.try_lock(run.thread_id), lock_run(run_id)
            if (
                thread
                and current
                and (current.status, current.attempt) == (run.status, run.attempt)
            ):
                reason = Reason.for_cancel_of(current)
                _conclude(thread, current, Outcome(RunStatus.INTERRUPTED, reason, None, summary))
                _advance(thread)
                _call_a_worker(thread)


def abandon(thread: Thread, run: Run, reason: Reason) -> None:
    """Account for an unfinished run that goes with its thread."""
    audit.record(run, Transition.DELETED, reason, thread.now)
    endings.store(run, Transition.DELETED, None, None, thread.now)
    signals.ended.send(Run, run=run, status=Transition.DELETED, summary=None)
    if run.status == RunStatus.RUNNING:
        db.write("runs_lease", _END_LEASE, {"run": run.pk})
        transaction.on_commit(partial(wakeups.stop_attempt, run.pk))


def _conclude(thread: Thread, run: Run, outcome: Outcome) -> None:
    """Apply an outcome to a run, and save the run. `_advance` then saves the thread."""
    if run.status == RunStatus.RUNNING:
        db.write("runs_lease", _END_LEASE, {"run": run.pk})
        thread.running_run_id = None
    if outcome.last_event:
        thread.log_number = outcome.last_event.number
    if outcome.summary:
        run.checkpoint_id = outcome.summary.checkpoint_id
    if outcome.private_keys is not None:
        run.private_keys = outcome.private_keys
    report = outcome.report
    # An accepted cancel takes effect even if the graph got to its end first.
    if run.cancel_action == CancelAction.ROLLBACK:
        outcome = Outcome(
            Transition.ROLLED_BACK, Reason.for_cancel_of(run), GONE, None, outcome.last_event
        )
    elif run.cancel_action:
        outcome = replace(
            outcome, status=RunStatus.INTERRUPTED, reason=Reason.for_cancel_of(run), error=None
        )
    audit.record(run, outcome.status, outcome.reason, thread.now)
    endings.store(run, outcome.status, outcome.error, report, thread.now)
    run.status, run.updated_at = outcome.status, thread.now
    if outcome.status == RunStatus.PENDING:
        transaction.on_commit(partial(metrics.requeues.add, str(outcome.reason.cause)))
    else:
        _end(thread, run, outcome)
    if outcome.status != Transition.ROLLED_BACK:
        prepared.update(run, [*_OUTCOME_FIELDS, "checkpoint_id", "private_keys", "log_closing"])


def _end(thread: Thread, run: Run, outcome: Outcome) -> None:
    run.error, run.ended_at = outcome.error, thread.now
    thread.unfinished_runs -= 1
    was_waiting = thread.waiting_since
    if outcome.summary:
        snapshots.record(thread, outcome.summary, run.config, outcome.raised)
    # A question on whose answer the node failed is still open.
    unharmed = outcome.refused or (was_waiting and thread.waiting_since)
    if outcome.status in (RunStatus.ERROR, RunStatus.TIMEOUT) and not unharmed:
        thread.resting_status, thread.error = ThreadStatus.ERROR, outcome.error
    discard_if_done(thread, run)
    signals.ended.send(Run, run=run, status=outcome.status, summary=outcome.summary)
    if outcome.status == Transition.ROLLED_BACK:
        _erase(thread, run)
    if run.attempt:
        thread.run_config = None
        _close_log(thread, run, outcome)
    else:
        transaction.on_commit(partial(writer.announce_end, thread.pk, run.pk))


def discard_if_done(thread: Thread, run: Run) -> None:
    """Hide the thread of a stateless run that has ended.

    A cron's thread stays while it is paused, since no client is there to see the question.
    """
    if run.discard_after_seconds is None or thread.unfinished_runs:
        return
    halted = run.status == RunStatus.SUCCESS and thread.resting_status == ThreadStatus.INTERRUPTED
    if not ((thread.waiting_since or halted) and run.cron_id):
        operations.discard(thread, run.discard_after_seconds)


def _erase(thread: Thread, run: Run) -> None:
    """Remove a rolled-back run's traces. The thread's row still shows the state before it."""
    if run.first_epoch:
        checkpoints.roll_back(thread.pk, run.pk)
        transaction.on_commit(partial(writer.erase, thread.pk, run.first_epoch, thread.log_tail))
    if not thread.unfinished_runs:
        before = thread.config.get("configurable", {})
        thread.metadata |= {
            key: before[key] for key in ("graph_id", "assistant_id") if key in before
        }
    Run.objects.filter(pk=run.pk).delete()


def _close_log(thread: Thread, run: Run, outcome: Outcome) -> None:
    # Ending a run for an absent worker takes a new epoch, which shuts that worker out of the log.
    epoch = thread.log_epoch if outcome.last_event else log.next_epoch(thread)
    closing = Closing(str(run.pk), thread.log_tail, epoch, outcome.error)
    entry = closing.entry(thread.pk)
    thread.log_epoch, thread.log_number = epoch, entry.last.number
    thread.log_closing = run.log_closing = closing.stored()
    transaction.on_commit(partial(writer.append, entry))


def _advance(thread: Thread) -> None:
    """Point the thread at its next run and save it, so that a claim need read only its row."""
    upcoming: Run | None = None
    if thread.unfinished_runs and not thread.running_run_id:
        waiting = Run.objects.filter(thread=thread, status=RunStatus.PENDING)
        upcoming = waiting.order_by("due_at").only(*_LANE_FIELDS).first()
    _put_next(thread, upcoming, _depth(thread) if upcoming else 0)
    snapshots.save(thread)


def _put_next(thread: Thread, run: Run | None, depth: int) -> None:
    thread.next_run_id, thread.ready_at = (run.pk, run.due_at) if run else (None, None)
    thread.next_graph = thread.next_priority = None
    if run and run.due_at <= thread.now:  # A later one is put in line by `survey.line_up`.
        thread.next_graph, thread.next_priority = run.graph_id, run.priority or 0
        thread.next_group = run.fairness_group or DEFAULT_GROUP
        thread.next_suspect, thread.next_depth = bool(run.suspect), depth


def refresh_depth(thread: Thread) -> None:
    """Move a locked thread's next run to its lane, after a change in who waits for the thread."""
    thread.next_depth = _depth(thread)
    prepared.update(thread, ["next_depth"])


def _depth(thread: Thread) -> int:
    """The depth of the waits for the thread's pending runs, which its next run must not hold up."""
    pending = Run.objects.filter(pk=OuterRef("run_id"), status=RunStatus.PENDING)
    waits = Wait.objects.filter(Exists(pending), thread_id=thread.pk)
    return waits.aggregate(deepest=Max("depth", default=0))["deepest"]


def _call_a_worker(thread: Thread) -> None:
    if thread.ready_at and thread.ready_at <= thread.now:
        transaction.on_commit(wakeups.call_a_worker)
