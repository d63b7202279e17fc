"""Renews a worker's leases and learns of cancels, whatever its event loop is busy with."""

import json
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from django.conf import settings
from django.db import connection

from agentserver import db, redis
from agentserver.db import DATABASE_FAULTS
from runs import wakeups
from runs.execution import vouching
from runs.execution.attempt import Attempt
from runs.models import Cause, WorkerProcess

logger = logging.getLogger(__name__)

# One statement, like the claim: a worker that froze inside a transaction would hold its leases.
_RENEW = """
    WITH held AS (
        SELECT * FROM unnest(%(runs)s::uuid[], %(attempts)s::int[], %(renew)s::bool[])
            AS held (run_id, attempt, renew)
    ), renewed AS (
        UPDATE runs_lease SET expires_at = now() + make_interval(secs => %(lease)s), loss = NULL
        WHERE run_id IN (
            SELECT run_id FROM runs_lease JOIN held USING (run_id, attempt)
            WHERE renew AND loss ->> 'how' IS NULL
            FOR UPDATE OF runs_lease SKIP LOCKED
        )
    ), alive AS (
        INSERT INTO runs_workerprocess (name, slots, active, seen_at, graphs, pid)
        VALUES (
            %(name)s, %(slots)s, cardinality(%(runs)s::uuid[]), now(), %(graphs)s::jsonb, %(pid)s
        )
        ON CONFLICT (name) DO UPDATE
        SET slots = excluded.slots, active = excluded.active, seen_at = excluded.seen_at,
            vouched_until = NULL
    )
    SELECT
        ARRAY(
            SELECT run_id || '/' || attempt || '/' || COALESCE(cancel_reason, '') FROM runs_run
            WHERE run_id = ANY(%(runs)s::uuid[]) AND status IS NOT DISTINCT FROM 'running'
        ),
        EXISTS (
            SELECT FROM runs_workerprocess
            WHERE name <> %(name)s AND active < slots AND seen_at > now() - interval '3 seconds'
        )
"""


class LeaseKeeper:
    """Renews leases on a thread and a connection of its own, so that no graph can delay it."""

    def __init__(
        self,
        name: str,
        slots: int,
        graphs: list[str],
        attempts: Callable[[], list[Attempt]],
        look: Callable[[], None],
    ) -> None:
        self.name, self.slots, self._attempts = name, slots, attempts
        self._graphs, self._look = json.dumps(graphs), look
        self.others_have_room = False
        self.renewed_at = 0.0
        self._due = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._keep, name="leases", daemon=True)

    def start(self) -> None:
        self.renewed_at = time.monotonic()
        self._thread.start()
        threading.Thread(target=self._listen_for_stops, name="stops", daemon=True).start()

    def renew_now(self) -> None:
        self._due.set()

    def stop(self) -> None:
        self._stopping = True
        self._due.set()
        self._thread.join(settings.LEASE_SECONDS)

    def _keep(self) -> None:
        db.use_on_this_thread(shared=False)
        while not self._stopping:
            self._due.clear()
            try:
                began = time.monotonic()
                self._renew(self._attempts())
                self.renewed_at = began
            except DATABASE_FAULTS as error:
                logger.warning("Leases cannot be renewed: %s", error)
            except Exception:
                logger.exception("Leases cannot be renewed")
            connection.close()
            self._due.wait(vouching.interval())
        with suppress(*DATABASE_FAULTS):
            WorkerProcess.objects.filter(pk=self.name).delete()

    def _renew(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            if time.monotonic() > attempt.deadline:
                attempt.stop(Cause.TIMEOUT)
        held = {
            "runs": [attempt.run.pk for attempt in attempts],
            "attempts": [attempt.run.attempt for attempt in attempts],
            "renew": [attempt.keeps_lease for attempt in attempts],
        }
        about = {"name": self.name, "slots": self.slots, "lease": settings.LEASE_SECONDS}
        about |= {"graphs": self._graphs, "pid": os.getpid()}
        ((running, self.others_have_room),) = db.execute(_RENEW, {**held, **about})
        cancels = dict(each.rsplit("/", 1) for each in running)
        for attempt in attempts:
            if cause := cancels.get(f"{attempt.run.pk}/{attempt.run.attempt}", Cause.LOST_LEASE):
                attempt.stop(cause)

    def _listen_for_stops(self) -> None:
        while not self._stopping:
            with suppress(*redis.REDIS_FAULTS), redis.client().pubsub() as subscription:
                subscription.subscribe(wakeups.stop_channel())
                epoch = redis.epoch()
                while not self._stopping and epoch == redis.epoch():
                    message = subscription.get_message(ignore_subscribe_messages=True, timeout=1)
                    if message and message["data"] == wakeups.LOOK:
                        self._look()
                    elif message and self._holds(message["data"].decode()):
                        self._due.set()
            time.sleep(0.5)

    def _holds(self, run_id: str) -> bool:
        return any(str(attempt.run.pk) == run_id for attempt in self._attempts())
