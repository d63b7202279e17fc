"""What a supervisor asks of the database about its processes, which it knows by name."""

from collections import defaultdict

from django.conf import settings

from agentserver import db
from runs.models import Lease, Run
from runs.queue.survey import IS_WAITING

# A process that is frozen inside a transaction may have a lease's row locked, until PostgreSQL
# ends that transaction. `vouched_until` covers the moment between that and the next renewal.
_VOUCH = """
    WITH held AS (
        SELECT run_id, worker, cancel_action IS NOT NULL OR deadline < now() AS should_stop
        FROM runs_lease JOIN runs_run USING (run_id, attempt)
        WHERE run_id = ANY(ARRAY(SELECT run_id FROM runs_lease)) AND worker = ANY(%(names)s)
    ), renewed AS (
        UPDATE runs_lease SET expires_at = now() + make_interval(secs => %(lease)s)
        WHERE run_id IN (
            SELECT run_id FROM runs_lease
            WHERE run_id IN (SELECT run_id FROM held) AND loss ->> 'how' IS NULL
            FOR UPDATE SKIP LOCKED
        )
    ), alive AS (
        UPDATE runs_workerprocess
        SET seen_at = now(), vouched_until = now() + make_interval(secs => LEAST(%(lease)s, 5))
        WHERE name = ANY(%(names)s)
    )
    SELECT worker, run_id::text, should_stop FROM held
"""

_WAITING = f"""
    SELECT worker, count(*) FROM runs_run
    WHERE run_id = ANY(ARRAY(SELECT run_id FROM runs_lease lease WHERE {IS_WAITING}))
        AND worker = ANY(%(names)s)
    GROUP BY worker
"""


def interval() -> float:
    """The seconds between two renewals of a lease."""
    return min(1, settings.LEASE_SECONDS / 5)


def vouch(names: list[str]) -> dict[str, dict[str, bool]]:
    """Renew these processes' leases. For each, tell which of its runs are cancelled or overdue."""
    held: dict[str, dict[str, bool]] = defaultdict(dict)
    given = {"names": names, "lease": float(settings.LEASE_SECONDS)}
    for name, run_id, should_stop in db.execute(_VOUCH, given):
        held[name][run_id] = should_stop
    return held


def count_waiting(names: list[str]) -> dict[str, int]:
    """How many runs in each process wait for another run."""
    return dict(db.execute(_WAITING, {"names": names}))


def runs_of(names: list[str]) -> list[Run]:
    running = Run.objects.filter(pk__in=Lease.objects.values("pk"), worker__in=names)
    return list(running.only("graph_id", "thread", "attempt"))
