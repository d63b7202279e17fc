"""`/metrics`: the whole deployment's figures, from whichever API process is asked."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any

from django.conf import settings
from django.http import HttpResponse
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from rest_framework import serializers
from rest_framework.request import Request

from agentserver import redis
from agentserver.api.responses import reply
from agentserver.api.serializers import Options
from agentserver.api.views import ApiView, endpoint
from agentserver.db import DATABASE_FAULTS
from agentserver.encoding import Json
from agentserver.serving.monitoring import gauges
from agentserver.telemetry import metrics
from runs import recovery

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class MetricsOptions(Options):
    format = serializers.ChoiceField(["prometheus", "json"], default="prometheus")


class Metrics(ApiView):
    public = True

    @endpoint(query=MetricsOptions, returns={(200, "text/plain"): str}, tags=["system"])
    def get(self, request: Request, query: Json) -> HttpResponse:
        """The deployment's metrics for Prometheus, or its queue and workers as JSON."""
        if query["format"] == "prometheus":
            return HttpResponse(generate_latest(_Deployment()), _TEXT_FORMAT)
        now = gauges.of_deployment()
        queue = {"n_pending": now["num_pending_runs"], "n_running": now["num_running_runs"]}
        workers = {name: now[f"workers_{name}"] for name in ("max", "active", "available")}
        return reply({"queue": queue, "workers": workers})


class _Deployment:
    def collect(self) -> Iterator[Metric]:
        """Gather the figures of each service that answers, even if the other is down."""
        up = {"postgres": 0, "redis": 0}
        with suppress(*DATABASE_FAULTS):
            for name, value in gauges.of_deployment().items():
                yield GaugeMetricFamily(_named(name), gauges.OF_DEPLOYMENT[name], value)
            yield from _of_queue()
            recovery.require_writable()
            up["postgres"] = 1
        with suppress(*redis.REDIS_FAULTS):
            yield from _from_redis()
            up["redis"] = 1
        for server, value in up.items():
            yield GaugeMetricFamily(_named(f"{server}_up"), "Whether it takes writes.", value)


def _of_queue() -> Iterator[Metric]:
    for name, values in gauges.of_queue().items():
        help, label = gauges.OF_QUEUE[name]
        family = GaugeMetricFamily(_named(name), help, labels=[label])
        for of, value in values.items():
            family.add_metric([of], value)
        yield family


def _from_redis() -> Iterator[Metric]:
    metrics.send()
    gauges.report("api")
    totals, pools = metrics.totals(), gauges.by_role()
    for name, help in gauges.OF_PROCESS.items():
        family = GaugeMetricFamily(_named(name), help, labels=["role"])
        for role, figures in pools.items():
            family.add_metric([role], figures[name])
        yield family
    for metric in metrics.declared:
        yield _family(metric, totals[metric.name])


def _family(
    metric: metrics.Counter | metrics.Histogram, series: dict[Any, dict[str, float]]
) -> Metric:
    if isinstance(metric, metrics.Counter):
        counter = CounterMetricFamily(_named(metric.name), metric.help, labels=metric.labels)
        for labels, parts in series.items():
            counter.add_metric(labels, parts[""])
        return counter
    histogram = HistogramMetricFamily(_named(metric.name), metric.help, labels=metric.labels)
    for labels, parts in series.items():
        counts = accumulate(parts.get(bucket, 0) for bucket in metric.buckets)
        histogram.add_metric(labels, list(zip(metric.buckets, counts, strict=True)), parts["sum"])
    return histogram


def _named(name: str) -> str:
    return settings.METRIC_PREFIX + name
