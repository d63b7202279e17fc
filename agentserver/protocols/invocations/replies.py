"""A turn's result for a caller that waits: one JSON body, or server-sent events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from uuid import UUID

from django.http import HttpResponse

from agentserver import db
from agentserver.api.responses import reply
from agentserver.encoding import Json, dumps
from agentserver.protocols.invocations import driver, records, results
from runs.streams.following import Batches
from runs.streams.results import when_over

_TOKEN = driver.TOKEN.encode()


def json_response(result: Json) -> HttpResponse:
    if "error" in result:
        return reply({"error": result["error"]["message"]}, results.http_status(result))
    return reply({name: value for name, value in result.items() if name != "status"})


async def wait_for_response(thread_id: UUID, run_id: UUID, key: UUID) -> HttpResponse:
    return json_response(await when_over(thread_id, run_id, lambda _: records.result_of(key)))


async def frames(events: Batches, key: UUID) -> AsyncGenerator[bytes, None]:
    """Stream a turn's tokens, and then its output items or error, as SSE."""
    sent_tokens = False
    async with aclosing(events):
        async for batch in events:
            sent_tokens = sent_tokens or any(event.name == _TOKEN for event in batch)
            if chunk := b"".join(_forwarded_frame(event.name, event.data) for event in batch):
                yield chunk
    yield _final_frames(await db.run(db.retry_during_outage, records.result_of, key), sent_tokens)


def _forwarded_frame(name: bytes, data: bytes) -> bytes:
    if name == _TOKEN:
        return b"data: %s\n\n" % data
    return _frame(name, data) if name == b"gap" else b""


def _final_frames(result: Json, sent_tokens: bool) -> bytes:
    if "error" in result:
        return _frame(b"error", dumps(result["error"]))
    unsaid = "" if sent_tokens else result["response"]
    token = _forwarded_frame(_TOKEN, dumps({"token": unsaid})) if unsaid else b""
    items = (_frame(b"output_item", dumps(item)) for item in result.get("output", ()))
    return b"".join((token, *items, _frame(b"done", b"{}")))


def _frame(name: bytes, data: bytes) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name, data)
