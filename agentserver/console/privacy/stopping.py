"""Stopping the runs of a user who is being erased."""

import time
from collections import defaultdict
from collections.abc import Sequence
from uuid import UUID

from django.conf import settings
from django.db import transaction

from agentserver import db
from agentserver.console.privacy.holdings import Holdings, in_batches, uuids
from runs import lifecycle
from runs.audit import Reason
from runs.models import UNFINISHED, CancelAction, Cause, Run, RunStatus
from threads import access

_POLL_SECONDS = 0.05


def stop_runs(held: Holdings, doomed_threads: Sequence[str], staff: str) -> None:
    """End their runs, and all others on the threads that will go.

    It waits for the workers, since only they can keep a node from a custom store or checkpointer.
    """
    unfinished = Run.objects.filter(status__in=UNFINISHED)
    found = dict(unfinished.filter(pk__in=held.run_ids).values_list("pk", "thread_id"))
    for batch in in_batches(doomed_threads):
        found.update(unfinished.filter(thread__in=uuids(batch)).values_list("pk", "thread_id"))
    by_thread, reason = defaultdict(list), Reason(Cause.STAFF, staff)
    for run_id, thread_id in found.items():
        by_thread[thread_id].append(run_id)
    for thread_id, run_ids in by_thread.items():
        _cancel(thread_id, run_ids, reason)
    deadline = time.monotonic() + settings.LEASE_SECONDS
    for run_ids_now in in_batches(list(found)):
        left = unfinished.filter(pk__in=run_ids_now).values_list("pk", "thread_id")
        while left.exists() and time.monotonic() < deadline:
            db.release_connection()
            time.sleep(_POLL_SECONDS)
        for run_id, thread_id in left:
            _take_away(thread_id, run_id, reason)


@transaction.atomic
def _cancel(thread_id: UUID, run_ids: list[UUID], reason: Reason) -> None:
    if thread := access.try_lock(thread_id):
        # Or the run's end would send its state out once more.
        Run.objects.filter(pk__in=run_ids).update(webhook=None)
        lifecycle.cancel(thread, run_ids, CancelAction.INTERRUPT, reason)


@transaction.atomic
def _take_away(thread_id: UUID, run_id: UUID, reason: Reason) -> None:
    """End a run whose worker is frozen or dead. The fence then refuses that worker's writes."""
    thread, run = access.try_lock(thread_id), lifecycle.lock_run(run_id)
    if thread and run and not run.finished:
        outcome = lifecycle.Outcome(RunStatus.INTERRUPTED, reason)
        lifecycle.recover(thread, run, outcome, run.checkpoint_id)
