"""Settling runs whose process has died, or has stopped renewing their lease."""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import connection, transaction
from django.db.models import DateTimeField, Exists, Func, OuterRef, Q
from django.db.models.functions import Now

from agentserver import project
from agentserver.db import DATABASE_FAULTS, encryption
from agentserver.node.errors import NodeDied
from runs import last_state, lifecycle, losses
from runs.lifecycle import Outcome
from runs.losses import Ending, Loss
from runs.models import CancelAction, Lease, Run, WorkerProcess
from threads import access
from threads.checkpoints.models import Checkpoint
from threads.models import Thread

logger = logging.getLogger(__name__)

_MOST_AT_ONCE = 500
_LONGEST_PAUSE_SECONDS = 3
_TIME_TO_RENEW_SECONDS = 10
_SECONDS_FOR_OTHERS_TO_READ = 5
_MOST_SECONDS_TO_READ = 60
_DEAD = Q(loss__how__regex=".")


def recover_lapsed(graphs: Collection[str] | None = None) -> int:
    """Settle the runs whose lease has lapsed, and count them. Many processes may do so at once.

    `graphs` are those that this process has loaded, if it has not loaded all.
    """
    # No lease could be renewed while the database was down, so runs from before that get a turn.
    restart = Func(function="pg_postmaster_start_time", output_field=DateTimeField())
    had_its_turn = Q(restart__lt=Now() - timedelta(seconds=settings.LEASE_SECONDS)) | Exists(
        Run.objects.filter(pk=OuterRef("pk"), started_at__gt=restart)
    )
    lapsed = Lease.objects.alias(restart=restart).filter(had_its_turn | _DEAD, _is_lost())
    found = list(lapsed.order_by("expires_at")[:_MOST_AT_ONCE])
    if not _outages.workers_had_their_turn():
        found = [lease for lease in found if lease.loss and lease.loss["how"]]
    loaded = project.current().graphs if graphs is None else graphs
    return sum(_recover_or_skip(lease, loaded) for lease in found)


@encryption.without_keys()
def after_death_of(worker: str, ending: Ending, nodes: Mapping[str, list[str]]) -> int:
    """Requeue the runs of a process that is known to be dead, and count them.

    It runs none of the project's code. So a run that ends here, and whose state its graph must
    read, is left with its verdict to the next `recover_lapsed`.
    """
    leases = losses.judge_death(worker, ending, nodes)
    for lease in leases:
        with transaction.atomic():
            thread = access.try_lock(lease.thread_id, brief=True)
            run = thread and lifecycle.lock_run(lease.pk)
            if thread and run and _lock_if_lost(lease):
                outcome = losses.outcome_of(run, lease)
                if not (run.cancel_action or outcome.error):
                    _settle(thread, run, lease, outcome, _own_checkpoint_id(run))
    WorkerProcess.objects.filter(pk=worker).delete()
    return len(leases)


def after_death_of_node(run: Run, death: NodeDied, nodes: list[str]) -> None:
    """Settle a run at once if its Node process has died under a worker that lives on."""
    if lease := losses.judge_death_of_node(run, death, nodes):
        _recover_or_skip(lease, [run.graph_id])


def _is_lost() -> Q:
    vouched = WorkerProcess.objects.filter(vouched_until__gt=Now()).values("name")
    is_alive = Exists(Run.objects.filter(pk=OuterRef("pk"), worker__in=vouched))
    return _DEAD | Q(~is_alive, expires_at__lt=Now())


class _Outages:
    """Notices a failover or a freeze, which unlike a restart leaves no trace in the database."""

    def __init__(self) -> None:
        self._writable_at: float | None = None
        self._waiting_until = 0.0

    def workers_had_their_turn(self) -> bool:
        """Whether workers have had time to renew their leases since the last outage."""
        require_writable()
        now, last = time.monotonic(), self._writable_at
        self._writable_at = now
        if last and now - last > max(_LONGEST_PAUSE_SECONDS, settings.LEASE_SECONDS / 2):
            self._waiting_until = now + min(settings.LEASE_SECONDS, _TIME_TO_RENEW_SECONDS)
        return now >= self._waiting_until


_outages = _Outages()


def require_writable() -> None:
    """Raise a database fault unless PostgreSQL takes writes. It changes nothing."""
    Lease.objects.filter(pk=UUID(int=0)).update(attempt=0)


def _recover_or_skip(lease: Lease, graphs: Collection[str]) -> bool:
    """Try without the run's state if storing that fails, and let no run hold up the others."""
    ways: list[tuple[bool, Callable[[], Any]]] = [(True, nullcontext), (False, nullcontext)]
    if encryption.has_handlers():
        ways.append((False, encryption.without_keys))
    for with_state, keys in ways:
        try:
            with encryption.under(None), keys():
                return _recover(lease, with_state, graphs)
        except DATABASE_FAULTS as error:
            logger.warning("Run %s could not be recovered: %s", lease.pk, error)
            if connection.connection is None or not connection.is_usable():
                raise
        except Exception:
            logger.exception("Run %s could not be recovered", lease.pk)
    return False


def _recover(lapsed: Lease, with_state: bool, graphs: Collection[str]) -> bool:
    if not (lease := losses.judged(lapsed)):
        return False

    # First the graph reads the state, if the run ends here: user code runs under no lock.
    found = Run.objects.select_related("thread").defer("kwargs", "thread__values")
    if not (seen := found.filter(pk=lease.pk).first()):
        return False
    outcome = losses.outcome_of(seen, lease)
    head = last_state.checkpoint_id(seen)
    ends_midway = seen.cancel_action or (outcome.error and head != seen.thread.checkpoint_id)
    if with_state and ends_midway and seen.cancel_action != CancelAction.ROLLBACK:
        spent = losses.seconds_since_first_read(lease)
        if seen.graph_id not in graphs and spent < _SECONDS_FOR_OTHERS_TO_READ:
            return False
        if spent < _MOST_SECONDS_TO_READ:  # Building the graph may be what kills processes.
            outcome = replace(outcome, summary=last_state.read_summary(seen))

    # Then the run is settled, unless something has changed. In that case the next sweep does it.
    with transaction.atomic():
        thread = access.try_lock(lease.thread_id, wait=False)
        run = thread and lifecycle.lock_run(lease.pk)
        if not (thread and run and _lock_if_lost(lease)):
            return False
        latest = last_state.checkpoint_id(run)
        will_be_retried = not (run.cancel_action or outcome.error)
        if not will_be_retried and (run.cancel_action, latest) != (seen.cancel_action, head):
            return False
        _settle(thread, run, lease, outcome, latest)
        return True


def _lock_if_lost(lease: Lease) -> bool:
    same = Lease.objects.filter(_is_lost(), pk=lease.pk, attempt=lease.attempt)
    return same.select_for_update().exists()


def _settle(
    thread: Thread, run: Run, lease: Lease, outcome: Outcome, checkpoint_id: str | None
) -> None:
    loss = Loss.on(lease)
    how = f": its process {loss.how}" if loss.how else ""
    logger.warning(
        "Run %s lost its worker %s in attempt %d%s", run.pk, run.worker, run.attempt, how
    )
    losses.count_against(run, loss)
    lifecycle.recover(thread, run, outcome, checkpoint_id)


def _own_checkpoint_id(run: Run) -> str | None:
    """The thread's latest checkpoint, found without decoding it, which could import user code."""
    stored = Checkpoint.objects.filter(thread_id=str(run.thread_id), namespace="")
    latest = stored.order_by("-checkpoint_id").values_list("checkpoint_id", flat=True).first()
    return latest or run.checkpoint_id
