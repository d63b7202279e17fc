"""Finding runs whose worker has stopped renewing their lease."""

import logging
from uuid import UUID

from django.conf import settings
from django.db import connection

from agentserver.core import db
from agentserver.core.changes import atomic_changes
from agentserver.core.errors import DATABASE_FAULTS
from runs import lifecycle
from threads import access

logger = logging.getLogger(__name__)

# No lease could be renewed while the database was down, so runs from before a restart get a turn.
_LAPSED = """
    SELECT run_id, thread_id FROM runs_lease lease
    WHERE expires_at < now() AND pg_postmaster_start_time() < GREATEST(
        now() - make_interval(secs => %(lease)s),
        (SELECT started_at FROM runs_run WHERE run_id = lease.run_id)
    )
    ORDER BY expires_at LIMIT 500
"""
_STILL_LAPSED = """
    SELECT deadline < expires_at FROM runs_lease
    WHERE run_id = %(run)s AND expires_at < now() FOR UPDATE
"""


def recover_lapsed() -> int:
    """Safe to call from any number of processes at once."""
    lapsed = db.execute(_LAPSED, {"lease": settings.LEASE_SECONDS})
    return sum(_recover_somehow(run_id, thread_id) for run_id, thread_id in lapsed)


def _recover_somehow(run_id: UUID, thread_id: UUID) -> bool:
    """One run that cannot be settled must not hold up those behind it."""
    for bare in (False, True):
        try:
            return _recover(run_id, thread_id, bare)
        except DATABASE_FAULTS as error:
            logger.warning("Run %s could not be recovered: %s", run_id, error)
            if connection.connection is None or not connection.is_usable():
                raise
        except Exception:
            logger.exception("Run %s could not be recovered", run_id)
    return False


def _recover(run_id: UUID, thread_id: UUID, bare: bool) -> bool:
    with atomic_changes() as changes:
        thread = access.try_lock(thread_id, brief=True, wait=False)
        run = thread and lifecycle.lock_run(run_id)
        if not (thread and run and (lease := db.execute(_STILL_LAPSED, {"run": run_id}))):
            return False
        logger.warning("Run %s lost its worker %s in attempt %d", run.pk, run.worker, run.attempt)
        lifecycle.recover(changes, thread, run, overdue=lease[0][0], bare=bare)
        return True
