"""The event protocol over HTTP: posting commands, and streaming events as SSE."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any
from uuid import UUID

from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter
from rest_framework.request import Request

from agentserver.api.responses import LiveResponse, reply
from agentserver.api.serializers import validated
from agentserver.api.views import ApiView, endpoint
from agentserver.encoding import dumps
from agentserver.protocols.events import commands, errors, feed
from agentserver.protocols.events.subscriptions import EventFilter, Subscription
from agentserver.protocols.events.wire import NumberedEvent
from runs.views import origin_of

_TAGS = ["event protocol"]
_LAST_EVENT = OpenApiParameter("Last-Event-ID", int, "header", description="The same as `since`.")


class ProtocolView(ApiView):
    def handle_exception(self, error: Exception) -> Any:
        status, body = errors.status_and_body(error)
        return reply(body, status, errors.headers(error, status))


class Commands(ProtocolView):
    @endpoint(body=commands.ProtocolCommand, tags=_TAGS)
    def post(self, request: Request, thread_id: UUID, body: dict) -> HttpResponse:
        """Carry out a command. One that fails is answered with 200 and an error code."""
        try:
            errors.require_support()
            origin = origin_of(self, thread_id, body["method"], body["params"])
            return reply(commands.execute(commands.Context(self.caller, thread_id, origin), body))
        except Exception as error:
            status, refusal = errors.status_and_body(error, body["id"])
            return reply(refusal, status if status >= 429 else 200, errors.headers(error, status))


class Events(ProtocolView):
    @endpoint(
        request=EventFilter,
        returns={(200, "text/event-stream"): str},
        headers=[_LAST_EVENT],
        tags=_TAGS,
    )
    def post(self, request: Request, thread_id: UUID) -> HttpResponse:
        """Replay a thread's events, then follow them. The same path takes a WebSocket."""
        errors.require_support()
        wanted = validated(EventFilter, request.data if request.stream else {})
        subscription = Subscription.of({"since": request.headers.get("Last-Event-ID"), **wanted})
        thread = feed.readable_or_none(self.caller, thread_id)
        batches = feed.batches(self.caller, thread_id, thread, subscription.since)
        return LiveResponse(_frames(batches, subscription))


async def _frames(
    batches: AsyncGenerator[list[feed.Item], None], subscription: Subscription
) -> AsyncGenerator[bytes, None]:
    try:
        async with aclosing(batches):
            async for batch in batches:
                if chunk := b"".join(_frame(item, subscription) for item in batch):
                    yield chunk
    except Exception as error:
        yield _error_frame(error)


def _frame(item: feed.Item, subscription: Subscription) -> bytes:
    if not isinstance(item, NumberedEvent):
        return _error_frame(item)
    return item.frame() if subscription.takes(item) else b""


def _error_frame(error: Exception) -> bytes:
    return b"event: error\ndata: %s\n\n" % dumps(errors.status_and_body(error)[1])
