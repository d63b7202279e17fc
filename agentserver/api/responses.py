"""What views answer with: JSON, a page of rows, or something that is not ready yet."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing
from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse, StreamingHttpResponse
from django.http.response import HttpResponseBase

from agentserver import encoding
from agentserver.api.errors import error_response
from agentserver.background import eventloop
from agentserver.encoding import Json


def reply(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> HttpResponse:
    """Answer with `value` as JSON."""
    return HttpResponse(encoding.dumps(value), "application/json", status, headers=headers)


def no_content(status: int = 204) -> HttpResponse:
    return HttpResponse(status=status)


def sorted_by(rows: QuerySet, options: Json) -> QuerySet:
    """Order rows by the request's `sort_by` and `sort_order`, with the key to break ties."""
    sign = "-" if options["sort_order"] == "desc" else ""
    return rows.order_by(f"{sign}{options['sort_by']}", f"{sign}pk")


def page(rows: QuerySet, options: Json, show: Callable[[Any], Json]) -> HttpResponse:
    """Answer with one page of rows. The total goes one row past it: a count would read them all."""
    offset, limit = options["offset"], options["limit"]
    return page_of_found(list(rows[offset : offset + limit + 1]), options, show)


def page_of_found(found: list[Any], options: Json, show: Callable[[Any], Json]) -> HttpResponse:
    """Answer with a page that has been read, with one row more than its limit if there is one."""
    offset, limit = options["offset"], options["limit"]
    headers = {"X-Pagination-Total": str(offset + len(found))}
    if len(found) > limit:
        headers["X-Pagination-Next"] = str(offset + limit)
    return reply([show(row) for row in found[:limit]], headers=headers)


class LaterResponse(HttpResponse):
    """Stands in for a response that async code makes after the view has given its thread back.

    Headers set on it go to that response. If `make` `only_waits`, a hang-up cancels it.
    """

    def __init__(
        self, make: Callable[[], Awaitable[HttpResponse]], *, only_waits: bool = False
    ) -> None:
        super().__init__()
        del self["Content-Type"]
        self._make, self.only_waits = make, only_waits

    async def made(self) -> HttpResponse:
        try:
            response = await self._make()
        except Exception as error:
            response = error_response(error)
        for name, value in self.items():
            response.setdefault(name, value)
        return response


class LiveResponse(HttpResponse):
    """A body that a Channels consumer sends after the view has given its thread back.

    The headers go out at once. `keep_alive` goes out every few seconds, between chunks.
    """

    streaming = True  # Or Django's middleware gives one from an admin view a length of zero.

    def __init__(
        self,
        chunks: AsyncGenerator[bytes, None],
        *,
        content_type: str = "text/event-stream",
        headers: dict[str, str] | None = None,
        on_disconnect: Callable[[], Awaitable[Any]] | None = None,
        keep_alive: bool = True,
    ) -> None:
        unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        super().__init__(content_type=content_type, headers={**unbuffered, **(headers or {})})
        self.chunks = chunks
        filler = b": heartbeat\n\n" if "event-stream" in content_type else b"\n"
        self.keep_alive = filler if keep_alive else b""
        self.on_disconnect = on_disconnect


class LongResponse(LiveResponse):
    """JSON that is sent as it is made. Unlike a stream it soon ends, and needs no keep-alive."""

    def __init__(self, first: bytes, rest: AsyncGenerator[bytes, None]) -> None:
        super().__init__(_chained(first, rest), content_type="application/json", keep_alive=False)
        del self["X-Accel-Buffering"]


async def _chained(chunk: bytes, rest: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    async with aclosing(rest):
        yield chunk
        async for chunk in rest:
            yield chunk


def for_django(response: HttpResponseBase) -> HttpResponseBase:
    """Convert to an ordinary response for Django's test client, which has no consumer."""
    if isinstance(response, LaterResponse):
        response = eventloop.call(response.made())
    if not isinstance(response, LiveResponse):
        return response
    chunks = response.chunks

    def read_chunks() -> Iterator[bytes]:
        try:
            while (chunk := eventloop.call(anext(chunks, None))) is not None:
                yield chunk
        finally:
            eventloop.call(chunks.aclose())

    return StreamingHttpResponse(read_chunks(), headers=dict(response.headers))
