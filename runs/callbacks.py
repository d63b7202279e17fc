"""A run's webhook, queued in the transaction that ends the run."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from agentserver.api.serializers import represented
from runs.models import Run, Transition
from runs.serializers import RunSerializer
from threads.snapshots import Summary
from webhooks import outbox


def queue_webhook(run: Run, status: str, summary: Summary | None, **_: Any) -> None:
    if not run.webhook or status == Transition.DELETED:
        return
    run.refresh_from_db(fields=["kwargs", "metadata"])
    error = run.error
    if run.cancel_action and not error:
        error = {
            "error": "UserInterrupt",
            "message": f"The run was cancelled: {run.cancel_reason}.",
        }
    stateless = run.discard_after_seconds is not None
    payload = {
        **represented(RunSerializer, run),
        "values": summary.values if summary and not stateless else None,
        "run_started_at": run.started_at,
        "run_ended_at": run.ended_at,
        **({"error": error} if error else {}),
    }
    outbox.queue(run.webhook, run_id=run.pk, thread_id=run.thread_id, payload=payload)


def forget_webhooks(thread_ids: Sequence[UUID], **_: Any) -> None:
    outbox.forget_threads(thread_ids)
