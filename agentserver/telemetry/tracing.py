"""Spans, at no cost until OTLP export is turned on."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

tracer: Any = None


def span(name: str, kind: str, parent: Mapping[str, str]) -> AbstractContextManager[Any]:
    """Open a span under the W3C trace headers `parent`. It yields None while tracing is off."""
    if tracer is None:
        return nullcontext()
    from opentelemetry import propagate, trace

    return tracer.start_as_current_span(name, propagate.extract(parent), trace.SpanKind[kind])


def start(name: str, kind: str, parent: Any, attributes: Mapping[str, Any]) -> Any:
    """Begin a span under `parent`, or else the current one. Call it only while tracing is on."""
    from opentelemetry import trace

    context = trace.set_span_in_context(parent) if parent else None
    return tracer.start_span(name, context, trace.SpanKind[kind], attributes)


def carrier() -> dict[str, str]:
    """The W3C headers that let another process continue the current trace."""
    headers: dict[str, str] = {}
    if tracer is not None:
        from opentelemetry import propagate

        propagate.inject(headers)
    return headers


def describe(current: Any, name: str, attributes: Mapping[str, Any], *, failed: bool) -> None:
    """Set a span's name, attributes and status, if there is a span."""
    if current is not None:
        from opentelemetry.trace import StatusCode

        current.update_name(name)
        current.set_attributes(attributes)
        if failed:
            current.set_status(StatusCode.ERROR)
