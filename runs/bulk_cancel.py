"""Cancelling the runs that have never started, on many threads, in a few statements.

Such a run has no lease, checkpoint or event, so only rows change. They end up as
`runs.lifecycle.cancel` would leave them, which tests/runs/test_bulk_cancel.py checks.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from uuid import UUID

from django.db import transaction
from django.db.models import Q

from agentserver.db import bulk, encryption
from agentserver.events import writer
from runs import audit, lifecycle, signals
from runs.audit import Reason
from runs.models import CancelAction, Run, RunStatus, Transition
from threads import access, snapshots
from threads.checkpoints import api as checkpoints
from threads.models import Thread, ThreadStatus

_RUNS_AT_ONCE = 500
_RUN_FIELDS = (
    *("cancel_action", "cancel_reason", "cancelled_by", "superseded_by"),
    *("status", "updated_at", "ended_at"),
)
_NEXT_FIELDS = ("next_run_id", "ready_at", "next_graph", "next_priority")
_THREAD_FIELDS = (
    *("unfinished_runs", "status", "updated_at", "discarded", "ttl_strategy", "expires_at"),
    *_NEXT_FIELDS,
)


def cancel_unstarted(allowed: Q, action: str, reason: Reason) -> None:
    """End those runs on the allowed threads. A thread that is locked just now is passed over."""
    for thread_ids in _batches(allowed):
        with transaction.atomic():
            _cancel(access.lock_free(thread_ids, allowed), action, reason)


def _batches(allowed: Q) -> Iterator[list[UUID]]:
    """The busy threads, in groups that are small enough to be locked only briefly."""
    busy = Thread.objects.filter(allowed, status=ThreadStatus.BUSY).order_by("ready_at")
    batch, runs = [], 0
    for thread_id, unfinished in list(busy.values_list("pk", "unfinished_runs")):
        batch.append(thread_id)
        if (runs := runs + unfinished) >= _RUNS_AT_ONCE:
            yield batch
            batch, runs = [], 0
    if batch:
        yield batch


def _cancel(locked: Sequence[Thread], action: str, reason: Reason) -> None:
    threads = {thread.pk: thread for thread in locked}
    unstarted = Run.objects.filter(thread__in=threads, status=RunStatus.PENDING, attempt=0)
    light = unstarted.defer("kwargs", "private", "metadata", "before_command")
    if not (runs := list(light.order_by("created_at"))):
        return
    if rolls_back := action == CancelAction.ROLLBACK:
        checkpoints.require("rollback")
    status = Transition.ROLLED_BACK if rolls_back else RunStatus.INTERRUPTED
    for run in runs:
        _end(threads[run.thread_id], run, status, action, reason)
    bulk.insert([audit.row(run, status, reason, run.updated_at) for run in runs])
    for run in runs:
        encryption.adopt(threads[run.thread_id].metadata)
        signals.ended.send(Run, run=run, status=status, summary=None)
        transaction.on_commit(partial(writer.announce_end, run.thread_id, run.pk))
    changed = list({run.thread_id: threads[run.thread_id] for run in runs}.values())
    if rolls_back:
        Run.objects.filter(pk__in=[run.pk for run in runs]).delete()
        _restore_names([thread for thread in changed if not thread.unfinished_runs])
    else:
        bulk.update(runs, _RUN_FIELDS)
    _advance(changed, action, reason)


def _end(thread: Thread, run: Run, status: str, action: str, reason: Reason) -> None:
    run.cancel_action, run.cancel_reason = action, reason.cause
    run.cancelled_by, run.superseded_by = reason.actor, reason.superseded_by
    run.status, run.updated_at, run.ended_at = status, thread.now, thread.now
    run.error = lifecycle.GONE if status == Transition.ROLLED_BACK else None
    thread.unfinished_runs -= 1
    lifecycle.discard_if_done(thread, run)


def _restore_names(threads: Sequence[Thread]) -> None:
    """Have each thread's metadata name the graph and the assistant that last wrote to it."""
    rows = Thread.with_discarded.filter(pk__in=[thread.pk for thread in threads])
    configs = dict(rows.values_list("pk", "config"))
    for thread in threads:
        before = configs[thread.pk].get("configurable", {})
        thread.metadata |= {
            key: before[key] for key in ("graph_id", "assistant_id") if key in before
        }
    bulk.update(threads, ["metadata"])


def _advance(threads: Sequence[Thread], action: str, reason: Reason) -> None:
    for thread in threads:
        vars(thread).update(dict.fromkeys(_NEXT_FIELDS))
        snapshots.touch(thread)
    bulk.update(threads, _THREAD_FIELDS)
    for thread in threads:
        if thread.unfinished_runs and not thread.running_run_id:
            # A run that waits for another attempt is left, and must stay in the queue.
            lifecycle.cancel(thread, [], action, reason)
