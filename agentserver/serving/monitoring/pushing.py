"""Pushing the whole deployment's metrics to Datadog, from one scheduler at a time.

Redis holds the totals of all processes, and beside them the totals as last reported. So any
scheduler can report the difference. A report stays in Redis until Datadog has taken it, and is sent
again unchanged, since Datadog keeps one point for each series and time.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx
import orjson
from django.conf import settings
from redis.exceptions import LockError

from agentserver import db, redis
from agentserver.db import DATABASE_FAULTS
from agentserver.serving.monitoring import gauges
from agentserver.telemetry import datadog, metrics

logger = logging.getLogger(__name__)

_REQUEST_SECONDS = 10
_TURN_SECONDS = 60
_NOT_WORTH_REPEATING = (400, 413, 422)


def push_until(stopping: threading.Event, intake: datadog.Intake) -> None:
    """Report at intervals. It has a thread to itself, so an outage delays nothing else."""
    headers = {"dd-api-key": intake.key, "content-type": "application/json"}
    last_problem, pause = None, 0.0
    with httpx.Client(headers=headers, timeout=_REQUEST_SECONDS) as client:
        while not stopping.wait(pause):
            pause, problem = intake.every_seconds, None
            try:
                with suppress(LockError, *redis.REDIS_FAULTS):
                    _take_a_turn(client, intake)
            except httpx.HTTPStatusError as error:
                problem = f"status {error.response.status_code}"
            except Exception as error:  # Its text might quote the key.
                problem = type(error).__name__
            if problem and problem != last_problem:
                logger.warning("Datadog did not take the metrics at %s: %s", intake.url, problem)
            last_problem = problem


def _take_a_turn(client: httpx.Client, intake: datadog.Intake) -> None:
    key, shared = redis.key("metrics", "datadog"), redis.client()
    with shared.lock(f"{key}:turn", timeout=_TURN_SECONDS, blocking=False) as turn:

        def keep(state: dict[str, Any]) -> None:
            turn.reacquire()  # It raises if another scheduler has taken over.
            shared.set(key, orjson.dumps(state))

        stored: Any = shared.get(key)
        state = orjson.loads(stored) if stored else None
        if not state or not (state["unsent"] or _is_recent(state, intake)):
            keep(state := _next_state(state))
        while state["unsent"]:
            answer = client.post(intake.url, content=state["unsent"][0])
            if answer.is_success or answer.status_code in _NOT_WORTH_REPEATING:
                del state["unsent"][0]
                keep(state)
            answer.raise_for_status()


def _is_recent(state: dict[str, Any], intake: datadog.Intake) -> bool:
    """Whether another scheduler has just reported. Datadog's times are whole seconds."""
    return abs(time.time() - state["at"]) < max(1, intake.every_seconds * 0.9)


def _next_state(last: dict[str, Any] | None) -> dict[str, Any]:
    """Note the totals, and write the report of what was added since `last`.

    The first report has only gauges, since the totals may have been growing for months.
    """
    now, totals, points = time.time(), {}, list(_gauges())
    of_all = metrics.totals()
    for metric in metrics.declared:
        for labels, parts in of_all[metric.name].items():
            totals[series := orjson.dumps([metric.name, labels]).decode()] = parts
            before = last["totals"].get(series, {}) if last else parts
            added = {part: max(0, total - before.get(part, 0)) for part, total in parts.items()}
            if any(added.values()):
                points.append((metric.name, dict(zip(metric.labels, labels, strict=False)), added))
    unsent = datadog.documents(points, settings.METRIC_PREFIX, last["at"] if last else now, now)
    return {"at": now, "totals": totals, "unsent": list(unsent)}


def _gauges() -> Iterator[datadog.Point]:
    for role, figures in gauges.by_role().items():
        yield from ((name, {"role": role}, value) for name, value in figures.items())
    with suppress(*DATABASE_FAULTS):
        yield from ((name, {}, value) for name, value in db.call(gauges.of_deployment).items())
        for name, values in db.call(gauges.of_queue).items():
            label = gauges.OF_QUEUE[name][1]
            yield from ((name, {label: of}, value) for of, value in values.items())
