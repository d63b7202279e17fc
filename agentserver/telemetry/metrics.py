"""Counters and histograms that add up across processes and machines.

Each process gathers increments in memory and adds them to one Redis hash every few seconds. So a
total does not fall when a process ends, and any API process can answer a scrape for all.
"""

import bisect
import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import orjson

from agentserver import redis

Labels = tuple[str, ...]
Series = tuple[str, Labels, str]
"""A metric's name, its label values, and for a histogram a bucket's bound or "sum"."""

_MILLISECONDS = (1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1e3, 2.5e3, 5e3, 1e4, 3e4, 6e4, 3e5, 3.6e6)

_lock = threading.Lock()
_unsent: defaultdict[Series, float] = defaultdict(float)

declared: list["Counter | Histogram"] = []


class _Metric:
    def __init__(self, name: str, help: str, labels: Sequence[str] = ()) -> None:
        self.name, self.help, self.labels = name, help, labels
        self.mirror: Any = None
        """The OpenTelemetry instrument's method, while OTLP export is on."""

    def _mirror(self, value: float, labels: Labels) -> None:
        if self.mirror:
            self.mirror(value, dict(zip(self.labels, labels, strict=True)))


class Counter(_Metric):
    """A count of events, by label values."""

    def add(self, *labels: str, amount: float = 1) -> None:
        with _lock:
            _unsent[self.name, labels, ""] += amount
        self._mirror(amount, labels)


class Histogram(_Metric):
    """Durations in buckets of milliseconds, by label values."""

    bounds = _MILLISECONDS
    buckets = (*map(str, map(float, _MILLISECONDS)), "+Inf")

    def observe(self, seconds: float, *labels: str) -> None:
        milliseconds = seconds * 1000
        bucket = self.buckets[bisect.bisect_left(self.bounds, milliseconds)]
        with _lock:
            _unsent[self.name, labels, bucket] += 1
            _unsent[self.name, labels, "sum"] += milliseconds
        self._mirror(milliseconds, labels)


def _counter(name: str, help: str, *labels: str) -> Counter:
    declared.append(metric := Counter(name, help, labels))
    return metric


def _histogram(name: str, help: str, *labels: str) -> Histogram:
    declared.append(metric := Histogram(name, help, labels))
    return metric


# Every label takes its values from the code or the config, never from a request.
http_requests = _counter("http_requests", "Requests answered.", "method", "path", "status")
http_latency = _histogram("http_requests_latency", "Time to the headers, in ms.", "method", "path")
stream_disconnects = _counter("stream_disconnects", "Clients that left mid-response.", "path")
queue_wait = _histogram("run_queue_wait_time_1st_attempt", "From due to started, in ms.", "graph")
priority_wait = _histogram(
    "run_queue_wait_time_by_priority", "From due to started, in ms.", "priority"
)
run_duration = _histogram("run_duration", "From first start to end, in ms.", "graph")
runs = _counter("runs", "Runs ended.", "graph", "status")
run_retries = _counter("run_retries", "Attempts after a run's first.", "graph")
requeues = _counter("run_requeues", "Runs returned to the queue.", "cause")
process_ends = _counter("worker_process_ends", "Run processes that were replaced.", "reason")
webhook_attempts = _counter("webhook_attempts", "Attempts to deliver a webhook.", "outcome")
cron_firings = _counter("cron_firings", "Due times of crons.", "outcome")
pool_queued = _counter("pg_pool_requests_queued", "Database jobs that found the pool full.")
pool_errors = _counter("pg_pool_requests_errors", "Database jobs that lost their connection.")
# A graph may let its client choose the model, so `runs.steps.counters` caps that label's values.
model_calls = _counter("model_calls", "Model calls that ended.", "graph", "model", "priced")
model_tokens = _counter("model_tokens", "Tokens of model calls.", "graph", "model", "type")
model_cost = _counter("model_cost_usd", "The cost of priced calls, in dollars.", "graph", "model")
budget_refusals = _counter("budget_refusals", "Runs refused over a group's budget.", "setting")


def send() -> None:
    """Add this process's increments to the totals in Redis, or keep them if it is down."""
    with _lock:
        increments = dict(_unsent)
        _unsent.clear()
    pipeline = redis.client().pipeline()
    for series, amount in increments.items():
        pipeline.hincrbyfloat(redis.key("metrics"), orjson.dumps(series).decode(), amount)
    try:
        pipeline.execute()
    except redis.REDIS_FAULTS:
        with _lock:
            for series, amount in increments.items():
                _unsent[series] += amount


def totals() -> dict[str, dict[Labels, dict[str, float]]]:
    """The totals of all processes, by name, then labels, then bucket."""
    found: dict[str, dict[Labels, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    stored: Any = redis.client().hgetall(redis.key("metrics"))
    for series, amount in stored.items():
        name, labels, part = orjson.loads(series)
        found[name][tuple(labels)][part] = float(amount)
    return found
