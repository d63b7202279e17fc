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


def whole(result: Json) -> HttpResponse:
    if "error" in result:
        return reply({"error": result["error"]["message"]}, results.http_status(result))
    return reply({name: value for name, value in result.items() if name != "status"})


async def once_over(thread_id: UUID, run_id: UUID, key: UUID) -> HttpResponse:
    return whole(await when_over(thread_id, run_id, lambda _: records.result_of(key)))


async def frames(events: Batches, key: UUID) -> AsyncGenerator[bytes, None]:
    has_spoken = False
    async with aclosing(events):
        async for batch in events:
            has_spoken = has_spoken or any(event.name == _TOKEN for event in batch)
            if chunk := b"".join(_passed_on(event.name, event.data) for event in batch):
                yield chunk
    yield _ending(await db.run(db.retry_during_outage, records.result_of, key), has_spoken)


def _passed_on(name: bytes, data: bytes) -> bytes:
    if name == _TOKEN:
        return b"data: %s\n\n" % data
    return _frame(name, data) if name == b"gap" else b""


def _ending(result: Json, has_spoken: bool) -> bytes:
    if "error" in result:
        return _frame(b"error", dumps(result["error"]))
    unsaid = "" if has_spoken else result["response"]
    token = _passed_on(_TOKEN, dumps({"token": unsaid})) if unsaid else b""
    items = (_frame(b"output_item", dumps(item)) for item in result.get("output", ()))
    return b"".join((token, *items, _frame(b"done", b"{}")))


def _frame(name: bytes, data: bytes) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name, data)
