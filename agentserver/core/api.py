"""The base of every API view: JSON in, JSON out, validated and documented in one place."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from functools import wraps
from typing import Any, ClassVar, cast
from uuid import UUID

from django.core.handlers.asgi import ASGIRequest
from django.db.models import QuerySet
from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.views import APIView

from agentserver.core import encoding
from agentserver.core.auth import Caller
from agentserver.core.encoding import Json
from agentserver.core.errors import Invalid, error_response
from agentserver.core.schema import UUID_PARAMETERS
from agentserver.core.serializers import validated

_ERROR = inline_serializer("Error", {"detail": serializers.CharField()})

Shape = type[serializers.Serializer]


class ApiView(APIView):
    """Runs on the database pool, so handlers are plain synchronous code."""

    public: ClassVar[bool] = False
    """Whether the route is served without authentication."""

    error_response = staticmethod(error_response)
    """The shape of a refusal that comes before the view does, from authentication."""

    caller: Caller

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        self.caller = self.scope["caller"]
        self.check_throttles(request)

    @property
    def scope(self) -> Mapping[str, Any]:
        return cast(ASGIRequest, self.request).scope


def endpoint(
    *,
    body: Shape | None = None,
    query: Shape | None = None,
    returns: Any = OpenApiTypes.OBJECT,
    headers: Iterable[OpenApiParameter] = (),
    **schema: Any,
) -> Callable[[Callable[..., HttpResponse]], Callable[..., HttpResponse]]:
    """Validate ids, `body` and `query`, pass them by name, and describe them in OpenAPI."""

    def decorate(handler: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
        @wraps(handler)
        def handle(view: ApiView, request: Request, **arguments: Any) -> HttpResponse:
            for name in arguments.keys() & UUID_PARAMETERS:
                arguments[name] = parsed_id(name, arguments[name])
            if body:
                arguments["body"] = validated(body, request.data if request.stream else {})
            if query:
                arguments["query"] = validated(query, request.query_params)
            return handler(view, request, **arguments)

        success = returns if isinstance(returns, dict) else {200 if returns else 204: returns}
        described = {"request": body, "parameters": [*filter(None, [query]), *headers], **schema}
        return extend_schema(responses={**success, "4XX": _ERROR}, **described)(handle)

    return decorate


def parsed_id(name: str, text: str) -> UUID:
    try:
        return UUID(text)
    except ValueError:
        raise Invalid(f"{name}: Must be a valid UUID.") from None


def reply(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> HttpResponse:
    return HttpResponse(encoding.dumps(value), "application/json", status, headers=headers)


def no_content(status: int = 204) -> HttpResponse:
    return HttpResponse(status=status)


def sorted_by(rows: QuerySet, options: Json) -> QuerySet:
    sign = "-" if options["sort_order"] == "desc" else ""
    return rows.order_by(f"{sign}{options['sort_by']}", f"{sign}pk")


def page(rows: QuerySet, options: Json, show: Callable[[Any], Json]) -> HttpResponse:
    offset = options["offset"]
    return page_of(list(rows[offset : offset + options["limit"] + 1]), options, show)


def page_of(found: list[Any], options: Json, show: Callable[[Any], Json]) -> HttpResponse:
    """`found` goes one row past the page, as does the total: an exact count would read them all."""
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
    ) -> None:
        unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        super().__init__(content_type=content_type, headers={**unbuffered, **(headers or {})})
        self.chunks = chunks
        self.keep_alive = b": heartbeat\n\n" if "event-stream" in content_type else b"\n"
        self.on_disconnect = on_disconnect
