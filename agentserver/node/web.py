"""HTTP requests that cross the socket to Node. `src/web.mts` is the other side."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import ClassVar
from urllib.parse import quote

import httpx
from starlette.types import Scope

from agentserver.encoding import Json
from agentserver.runtime import calling_run

Pairs = list[list[str]]


def described(scope: Scope) -> Json:
    """A request as `requestOf` takes it, with its path under the mount prefix.

    That of a built-in route is the decoded one, by which the route was found. Otherwise a client
    could get around middleware by spelling the path in another way.
    """
    path, root = quote(scope["path"], "/:@!$&'()*+,;="), scope.get("root_path", "")
    if not (scope.get("located") and scope["located"].match) and scope.get("raw_path"):
        path = quote(scope["raw_path"].partition(b"?")[0], "%/:@!$&'()*+,;=")
    path = path.removeprefix(root) if path.startswith(f"{root}/") else path
    query = scope.get("query_string", b"").decode("latin-1")
    return {
        "method": scope.get("method", "GET"),
        "scheme": "https" if scope.get("scheme") in ("https", "wss") else "http",
        "target": f"{path}?{query}" if query else path,
        "headers": as_text(scope["headers"]),
    }


def reading_once(body: Callable[[], Awaitable[bytes]]) -> Callable[[], Awaitable[bytes | None]]:
    """The service `read_request`, which gives the whole body as its one chunk."""
    unread = [body]

    async def read() -> bytes | None:
        return await unread.pop()() or None if unread else None

    return read


class Fetches:
    """The requests that SDK clients in Node make to this server, during one call."""

    transport: ClassVar[httpx.AsyncBaseTransport]
    """The one that Python's in-process clients use. It is set as the process starts."""

    def __init__(self) -> None:
        self._responses: list[tuple[httpx.Response, AsyncIterator[bytes]]] = []

    async def start(self, method: str, url: str, headers: Pairs, body: bytes) -> Json:
        request = httpx.Request(method, url, headers=as_bytes(headers), content=body)
        calling_run.add_header(request)
        response = await self.transport.handle_async_request(request)
        self._responses.append((response, response.aiter_raw()))
        started = {"status": response.status_code, "headers": as_text(response.headers.raw)}
        return {"number": len(self._responses) - 1, **started}

    async def read(self, number: int) -> bytes | None:
        return await anext(self._responses[number][1], None)

    async def close(self) -> None:
        for response, _ in self._responses:
            await response.aclose()


def as_text(headers: Iterable[tuple[bytes, bytes]]) -> Pairs:
    return [[name.decode("latin-1"), value.decode("latin-1")] for name, value in headers]


def as_bytes(headers: Pairs) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
