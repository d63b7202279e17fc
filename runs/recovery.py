"""Finding runs whose worker has stopped renewing their lease."""

import logging
import time
from dataclasses import replace
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db import connection, transaction
from django.db.models import DateTimeField, Exists, Func, OuterRef, Q
from django.db.models.functions import Now

from agentserver.db import DATABASE_FAULTS
from runs import last_state, lifecycle
from runs.models import CancelAction, Lease, Run
from threads import access

logger = logging.getLogger(__name__)

_MOST_AT_ONCE = 500
_LONGEST_PAUSE_SECONDS = 3
_TIME_TO_RENEW_SECONDS = 10


def recover_lapsed() -> int:
    """Settle the runs whose lease has lapsed, and count them. Many processes may do so at once."""
    # No lease could be renewed while the database was down, so runs from before that get a turn.
    restart = Func(function="pg_postmaster_start_time", output_field=DateTimeField())
    had_its_turn = Q(restart__lt=Now() - timedelta(seconds=settings.LEASE_SECONDS)) | Exists(
        Run.objects.filter(pk=OuterRef("pk"), started_at__gt=restart)
    )
    lapsed = Lease.objects.alias(restart=restart).filter(had_its_turn, expires_at__lt=Now())
    found = list(lapsed.order_by("expires_at")[:_MOST_AT_ONCE])
    return sum(map(_recover_or_skip, found)) if _outages.workers_had_their_turn() else 0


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


def _recover_or_skip(lease: Lease) -> bool:
    """Try without the run's state if storing that fails, and let no run hold up the others."""
    for with_state in (True, False):
        try:
            return _recover(lease, with_state)
        except DATABASE_FAULTS as error:
            logger.warning("Run %s could not be recovered: %s", lease.pk, error)
            if connection.connection is None or not connection.is_usable():
                raise
        except Exception:
            logger.exception("Run %s could not be recovered", lease.pk)
    return False


def _recover(lease: Lease, with_state: bool) -> bool:
    # First the graph reads the state, if the run ends here: user code runs under no lock.
    found = Run.objects.select_related("thread").defer("kwargs", "thread__values")
    if not (seen := found.filter(pk=lease.pk).first()):
        return False
    outcome = lifecycle.after_lost_lease(seen, overdue=lease.deadline < lease.expires_at)
    head = last_state.checkpoint_id(seen)
    ends_midway = seen.cancel_action or (outcome.error and head != seen.thread.checkpoint_id)
    if with_state and ends_midway and seen.cancel_action != CancelAction.ROLLBACK:
        outcome = replace(outcome, summary=last_state.read_summary(seen))

    # Then the run is settled, unless something has changed. In that case the next sweep does it.
    with transaction.atomic():
        thread = access.try_lock(lease.thread_id, wait=False)
        run = thread and lifecycle.lock_run(lease.pk)
        still_lapsed = Lease.objects.filter(
            pk=lease.pk, attempt=lease.attempt, expires_at__lt=Now()
        )
        if not (thread and run and still_lapsed.select_for_update().exists()):
            return False
        latest = last_state.checkpoint_id(run)
        will_be_retried = not (run.cancel_action or outcome.error)
        if not will_be_retried and (run.cancel_action, latest) != (seen.cancel_action, head):
            return False
        logger.warning("Run %s lost its worker %s in attempt %d", run.pk, run.worker, run.attempt)
        lifecycle.recover(thread, run, outcome, latest)
        return True
