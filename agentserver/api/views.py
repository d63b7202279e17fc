"""The base of every API view: JSON in, JSON out, validated and documented in one place."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any, ClassVar, cast
from uuid import UUID

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.views import APIView

from agentserver.api.errors import Invalid, error_response
from agentserver.api.responses import for_django
from agentserver.api.schema import UUID_PARAMETERS
from agentserver.api.serializers import validated
from agentserver.auth.callers import Caller
from agentserver.auth.drf import CallerAuthentication, caller_of
from agentserver.encoding import Json

_ERROR = inline_serializer("Error", {"detail": serializers.CharField()})

Shape = type[serializers.Serializer]


class ApiView(APIView):
    """A DRF view that knows its `caller`. Handlers are synchronous, on a request thread."""

    public: ClassVar[bool] = False
    """Whether the route is served without authentication."""

    error_response = staticmethod(error_response)
    """The shape of a refusal that comes before the view does, from authentication."""

    authentication_classes = [CallerAuthentication]
    caller: Caller

    def dispatch(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        if "caller" in getattr(request, "scope", ()):
            return super().dispatch(request, *args, **kwargs)
        # It came through Django's own handler, as from `APIClient`, and not through ours.
        request.scope = _scope_of(request)
        return for_django(super().dispatch(request, *args, **kwargs))

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        self.caller = caller_of(request)
        self.check_throttles(request)

    @property
    def scope(self) -> Mapping[str, Any]:
        return cast(ASGIRequest, self.request).scope


def _scope_of(request: HttpRequest) -> Json:
    """Build the ASGI scope that a request from Django's own handler lacks."""
    headers = request.headers.items()
    return {
        "type": "http",
        "method": request.method,
        "path": request.path,
        "query_string": request.META["QUERY_STRING"].encode("latin-1"),
        "headers": [(name.lower().encode(), value.encode("latin-1")) for name, value in headers],
    }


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
                arguments[name] = parse_id(name, arguments[name])
            if body:
                arguments["body"] = validated(body, request.data if request.stream else {})
            if query:
                arguments["query"] = validated(query, request.query_params)
            return handler(view, request, **arguments)

        success = returns if isinstance(returns, dict) else {200 if returns else 204: returns}
        described = {"request": body, "parameters": [*filter(None, [query]), *headers], **schema}
        return extend_schema(responses={**success, "4XX": _ERROR}, **described)(handle)

    return decorate


def parse_id(name: str, text: str) -> UUID:
    try:
        return UUID(text)
    except ValueError:
        raise Invalid(f"{name}: Must be a valid UUID.") from None
