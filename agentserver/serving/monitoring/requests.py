"""One metric, one span and one log line for each HTTP request."""

import logging
import re
import secrets
import time
from functools import cache
from typing import Any

from django.urls import ResolverMatch
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentserver.graphs import headers
from agentserver.project import http
from agentserver.telemetry import logs, metrics, tracing

logger = logging.getLogger("agentserver.access")

_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
_POLLED = {"/ok", "/metrics", "/readiness"}
_LONGEST_ID = 200


class Observed:
    """One request's record.

    Inner layers call `matched` on `scope["observed"]` once they know the route.
    """

    __slots__ = (
        "_complete",
        "_ids",
        "_latency",
        "_method",
        "_route",
        "_send",
        "_started",
        "_status",
    )

    def __init__(self, scope: Scope, send: Send) -> None:
        self._method = scope["method"] if scope["method"] in _METHODS else "other"
        self._send, self._started = send, time.perf_counter()
        self._route, self._status, self._latency, self._complete = "other", 0, 0.0, False
        self._ids: dict[str, str] = {}

    def matched(self, match: ResolverMatch) -> None:
        # The route and never the path, which may hold a token.
        self._route = _template(match.route)
        for name in match.kwargs.keys() & {"thread_id", "run_id"}:
            self._ids[name] = match.kwargs[name][:_LONGEST_ID]

    async def serve(self, app: ASGIApp, scope: Scope, receive: Receive) -> None:
        given = headers.as_text(scope["headers"])
        self._ids["request_id"] = given.get("x-request-id", "")[:_LONGEST_ID] or secrets.token_hex(
            16
        )
        rules = http.config().logging_headers
        logged = {
            name: text for name, text in given.items() if rules.includes and rules.allows(name)
        }
        outer = logs.ids.set(self._ids)
        with tracing.span(self._method, "SERVER", given) as span:
            del given  # A stream may stay open for hours.
            try:
                await app({**scope, "observed": self}, receive, self._watch)
            finally:
                self._report(span, logged)
                logs.ids.reset(outer)

    async def _watch(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._count(message["status"])
        elif not message.get("more_body"):
            self._complete = True
        await self._send(message)

    def _count(self, status: int) -> None:
        self._status, self._latency = status, time.perf_counter() - self._started
        metrics.http_requests.add(self._method, self._route, str(status))
        metrics.http_latency.observe(self._latency, self._method, self._route)

    def _report(self, span: Any, logged_headers: dict[str, str]) -> None:
        if not self._complete:
            metrics.stream_disconnects.add(self._route)
        name = f"{self._method} {self._route}"
        attributes = {
            "http.request.method": self._method,
            "http.route": self._route,
            "http.response.status_code": self._status,
        }
        tracing.describe(span, name, {**attributes, **self._ids}, failed=self._status >= 500)
        level = logging.DEBUG if self._route in _POLLED else logging.INFO
        fields = {"fields": {"headers": logged_headers} if logged_headers else {}}
        logger.log(
            level, "%s %s %.0f ms", name, self._status or "-", self._latency * 1000, extra=fields
        )


@cache
def _template(route: str) -> str:
    return "/" + re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", route)
