"""Writing the audit trail."""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from agentserver.auth.callers import Caller
from agentserver.db import prepared
from runs.models import Cause, Run, Transition

CRON_ACTOR = "cron:"
"""Comes before a cron's id, where the cron is the actor."""


@dataclass(frozen=True)
class Reason:
    cause: str
    actor: str = ""
    superseded_by: UUID | None = None

    @classmethod
    def of(cls, caller: Caller) -> "Reason":
        return cls(Cause.STAFF, caller.staff) if caller.staff else cls(Cause.USER, caller.identity)

    @classmethod
    def for_cancel_of(cls, run: Run) -> "Reason":
        return cls(run.cancel_reason or Cause.USER, run.cancelled_by, run.superseded_by)


def record(run: Run, status: str, reason: Reason, at: datetime) -> None:
    prepared.insert(row(run, status, reason, at))


def row(run: Run, status: str, reason: Reason, at: datetime) -> Transition:
    return Transition(
        at=at,
        run_id=run.pk,
        thread_id=run.thread_id,
        assistant_id=run.assistant_id,
        user_id=run.user_id,
        status=status,
        cause=reason.cause,
        actor=reason.actor,
        superseded_by=reason.superseded_by,
        worker=run.worker,
        attempt=run.attempt,
        checkpoint_id=run.checkpoint_id,
    )
