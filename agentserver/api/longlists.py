"""Answering with a JSON list that is too long to hold in memory."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, NamedTuple

from django.http import HttpResponse

from agentserver import encoding
from agentserver.api.responses import LongResponse

_running: set[asyncio.Task[None]] = set()


class Part(NamedTuple):
    items: list[Any]
    is_last: bool


async def long_list(parts: AsyncGenerator[Part, None]) -> HttpResponse:
    """Answer with the items of all the parts. Each is made when the client has room for it.

    A failure in the first part raises. A later one cuts the connection, so that no client takes
    part of the list for all of it.
    """
    chunks = _encoded(parts)
    if (first := await anext(chunks)).endswith(b"\n"):
        return LongResponse(first, chunks)
    await chunks.aclose()
    return HttpResponse(first, "application/json")


async def _encoded(parts: AsyncGenerator[Part, None]) -> AsyncGenerator[bytes, None]:
    """The list's text. All chunks but the last end with a newline.

    One task runs `parts` from start to end, as a graph factory's context manager may need.
    """
    made: asyncio.Queue[bytes | BaseException] = asyncio.Queue()

    async def make() -> None:
        opening = b"["
        try:
            async with aclosing(parts):
                async for part in parts:
                    chunk = await asyncio.to_thread(_chunk, opening, part)
                    if part.is_last:
                        continue  # It is held back until `parts` has ended without an error.
                    opening = b","
                    del part
                    made.put_nowait(chunk)
                    await made.join()
            made.put_nowait(chunk)
        except (Exception, asyncio.CancelledError) as error:
            made.put_nowait(error)

    _running.add(making := asyncio.create_task(make()))
    making.add_done_callback(_running.discard)
    try:
        while True:
            if isinstance(chunk := await made.get(), BaseException):
                raise chunk
            yield chunk
            if not chunk.endswith(b"\n"):
                return
            made.task_done()
    finally:
        making.cancel()


def _chunk(opening: bytes, part: Part) -> bytes:
    """A part's text. Only the last part may be empty."""
    if not part.items:
        return b"[]" if opening == b"[" else b"]"
    items = memoryview(encoding.dumps(part.items))[1:-1]
    return b"".join((opening, items, b"]" if part.is_last else b"\n"))
