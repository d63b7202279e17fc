"""The one transition that starts a run. It is a single statement, so it holds no lock for long."""

from dataclasses import dataclass
from typing import Any

import orjson
from django.conf import settings

from agentserver import db
from agentserver.db.fields import JsonField
from agentserver.encoding import Json
from agentserver.events.entries import UNKNOWN_NUMBER, EventId
from runs.models import Run

MOST_AT_ONCE = 32

_FIELDS: list[Any] = list(Run._meta.concrete_fields)
_COLUMNS = ", ".join(f'runs_run."{field.column}"' for field in _FIELDS)

# Locking threads, not runs, keeps a thread's second run from starting before its first.
# IS NOT DISTINCT FROM keeps the planner on the primary key, whatever it believes of the queue.
# The limit is a literal: as a parameter it would have the statement planned anew at each use.
_CLAIM = f"""
    WITH free AS (
        SELECT thread_id, next_run_id, log_epoch, log_number, log_closing, checkpoint_id,
            resting_status,
            GREATEST(log_epoch + 1, (extract(epoch FROM now()) * 1000)::bigint) AS epoch
        FROM threads_thread WHERE ready_at <= now()
        ORDER BY ready_at LIMIT {{slots}} FOR NO KEY UPDATE SKIP LOCKED
    ), started AS (
        UPDATE runs_run run SET status = 'running', attempt = attempt + 1, worker = %(worker)s,
            updated_at = now(), started_at = COALESCE(started_at, GREATEST(now(), created_at)),
            first_epoch = COALESCE(first_epoch, free.epoch)
        FROM free
        WHERE run.run_id = ANY(ARRAY(SELECT next_run_id FROM free))
            AND run.run_id = free.next_run_id AND run.status IS NOT DISTINCT FROM 'pending'
        RETURNING run.*
    ), taken AS (
        UPDATE threads_thread thread SET ready_at = NULL, next_run_id = NULL,
            running_run_id = started.run_id, run_config = started.config,
            log_epoch = free.epoch, log_number = {UNKNOWN_NUMBER}, log_closing = NULL
        FROM started JOIN free USING (thread_id)
        WHERE thread.thread_id = ANY(ARRAY(SELECT thread_id FROM started))
            AND thread.thread_id = started.thread_id
    ), leased AS (
        INSERT INTO runs_lease (run_id, thread_id, attempt, expires_at, deadline)
        SELECT run_id, thread_id, attempt, now() + make_interval(secs => %(lease)s),
            now() + make_interval(secs => %(timeout)s)
        FROM started
    ), audited AS (
        INSERT INTO runs_transition (at, run_id, thread_id, assistant_id, user_id, status, cause,
            actor, worker, attempt, checkpoint_id)
        SELECT now(), run_id, thread_id, assistant_id, user_id, 'running', 'worker', '', worker,
            attempt, COALESCE(started.checkpoint_id, free.checkpoint_id)
        FROM started JOIN free USING (thread_id)
    )
    SELECT free.epoch, free.log_epoch, free.log_number, free.log_closing, free.checkpoint_id,
        free.resting_status, {_COLUMNS}
    FROM started runs_run JOIN free USING (thread_id) ORDER BY runs_run.due_at
"""


@dataclass(frozen=True)
class Claim:
    """An attempt at a run, with how its thread stood just before."""

    run: Run
    epoch: int
    log_tail: EventId
    log_closing: Json | None
    head_checkpoint_id: str | None
    thread_status: str


def claim(worker: str, slots: int) -> list[Claim]:
    limits = {"lease": settings.LEASE_SECONDS, "timeout": settings.BG_JOB_TIMEOUT_SECS}
    return [
        Claim(
            _as_run(run),
            epoch,
            EventId(last_epoch, last_number),
            closing and orjson.loads(closing),
            head,
            status,
        )
        for epoch, last_epoch, last_number, closing, head, status, *run in db.execute(
            _CLAIM.format(slots=slots), {"worker": worker, **limits}
        )
    ]


def _as_run(row: list[Any]) -> Run:
    values = [
        field.from_db_value(value, None, None) if isinstance(field, JsonField) else value
        for field, value in zip(_FIELDS, row, strict=True)
    ]
    return Run.from_db("default", [field.attname for field in _FIELDS], values)
