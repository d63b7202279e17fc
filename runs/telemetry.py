"""A run in metrics, logs and traces."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import transaction

from agentserver.encoding import Json
from agentserver.telemetry import logs, metrics, tracing
from runs.models import Run

logger = logging.getLogger(__name__)


def of_request() -> Json:
    """The request's id and trace, stored with a run so that its worker can continue them."""
    request_id = logs.ids.get().get("request_id")
    return {**tracing.carrier(), **({"request_id": request_id} if request_id else {})}


@contextmanager
def attempting(run: Run) -> Iterator[None]:
    """Measure, log and trace an attempt.

    Call within the attempt's own task, whose context it changes.
    """
    request = run.private.get("request", {})
    ids = {"thread_id": str(run.thread_id), "run_id": str(run.pk)}
    logs.ids.set({**ids, **{key: request[key] for key in request.keys() & {"request_id"}}})
    if run.attempt > 1:
        metrics.run_retries.add(run.graph_id)
    elif run.started_at:
        waited = max(0, (run.started_at - run.due_at).total_seconds())
        metrics.queue_wait.observe(waited, run.graph_id)
        metrics.priority_wait.observe(waited, str(run.priority or 0))
    with tracing.span(f"run {run.graph_id}", "CONSUMER", request) as span:
        if span:
            span.set_attributes({**ids, "graph_id": run.graph_id, "attempt": run.attempt})
            span.set_attributes(
                {
                    "gen_ai.operation.name": "invoke_agent",
                    "gen_ai.agent.id": str(run.assistant_id),
                    "gen_ai.agent.name": run.graph_id,
                    "gen_ai.conversation.id": ids["thread_id"],
                }
            )
        yield


def count_ending(run: Run, status: str, **_: Any) -> None:
    def count() -> None:
        metrics.runs.add(run.graph_id, str(status))
        if run.started_at and run.ended_at:
            metrics.run_duration.observe(
                (run.ended_at - run.started_at).total_seconds(), run.graph_id
            )
        ids = {"thread_id": str(run.thread_id), "run_id": str(run.pk)}
        logger.info("Run of %s ended: %s", run.graph_id, status, extra={"fields": ids})

    transaction.on_commit(count)
