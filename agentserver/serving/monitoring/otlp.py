"""OTLP export of traces and metrics. The standard OTEL_ variables say where and how often."""

import os
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from django.conf import settings
from opentelemetry import metrics as otel_metrics
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from agentserver import __version__, db
from agentserver.background.lifespan import Role
from agentserver.db import DATABASE_FAULTS
from agentserver.project import env
from agentserver.serving.monitoring import gauges
from agentserver.telemetry import metrics, tracing


@contextmanager
def exporting(role: Role) -> Iterator[None]:
    if env.text("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf") != "http/protobuf":
        raise env.ConfigError("OTEL_EXPORTER_OTLP_PROTOCOL: only http/protobuf is supported")
    resource = Resource.create(
        {
            "service.name": env.text("OTEL_SERVICE_NAME", "agentserver"),
            "service.version": __version__,
            "service.instance.id": f"{socket.gethostname()}:{os.getpid()}",
            "agentserver.role": role,
        }
    )
    everything = env.text("OTEL_EXPORTER_OTLP_ENDPOINT")
    providers: list[TracerProvider | MeterProvider] = []
    if everything or env.text("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        providers.append(_traces(resource))
    if everything or env.text("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"):
        providers.append(_metrics(resource, role))
    if not providers:
        raise env.ConfigError("LS_APM_OTEL_ENABLED needs OTEL_EXPORTER_OTLP_ENDPOINT")
    yield
    for provider in providers:
        provider.shutdown()


def _traces(resource: Resource) -> TracerProvider:
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)  # So that a graph's own spans join the run's trace.
    tracing.tracer = provider.get_tracer("agentserver")
    return provider


def _metrics(resource: Resource, role: Role) -> MeterProvider:
    provider = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())], resource)
    meter = provider.get_meter("agentserver")
    for metric in metrics.declared:
        name = settings.METRIC_PREFIX + metric.name
        if isinstance(metric, metrics.Counter):
            metric.mirror = meter.create_counter(name, description=metric.help).add
        else:
            metric.mirror = meter.create_histogram(
                name, "ms", metric.help, explicit_bucket_boundaries_advisory=metric.bounds
            ).record
    sources = [(gauges.OF_PROCESS, gauges.of_process)]
    # Under `dev`, the API process is the scheduler too.
    if role == ("api" if env.text("AGENTSERVER_DEV_HOST") else "scheduler"):
        sources.append((gauges.OF_DEPLOYMENT, lambda: db.call(gauges.of_deployment)))
        for name, (help, label) in gauges.OF_QUEUE.items():
            by_label = partial(_observe_queue, name, label)
            meter.create_observable_gauge(
                settings.METRIC_PREFIX + name, [by_label], description=help
            )
    for described, read in sources:
        for name, help in described.items():
            observe = partial(_observe, read, name)
            meter.create_observable_gauge(
                settings.METRIC_PREFIX + name, [observe], description=help
            )
    return provider


def _observe(
    read: Callable[[], dict[str, float]], name: str, _: otel_metrics.CallbackOptions
) -> Iterable[otel_metrics.Observation]:
    with suppress(*DATABASE_FAULTS):
        return [otel_metrics.Observation(read()[name])]
    return []


def _observe_queue(
    name: str, label: str, _: otel_metrics.CallbackOptions
) -> Iterable[otel_metrics.Observation]:
    with suppress(*DATABASE_FAULTS):
        values = db.call(gauges.of_queue)[name]
        return [otel_metrics.Observation(value, {label: of}) for of, value in values.items()]
    return []
