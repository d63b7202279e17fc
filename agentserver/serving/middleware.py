"""What stands between the ASGI server and the views: prefix, CORS, the app's middleware, auth."""

from functools import cache
from typing import NamedTuple

from channels.routing import URLRouter
from django.conf import settings
from django.urls import get_resolver
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from agentserver.api.errors import Forbidden, NotFound
from agentserver.auth.callers import UNRESTRICTED
from agentserver.serving import authentication, cors, customapp, origins, routes
from agentserver.serving.consumers import ViewConsumer, api_view, site_view
from agentserver.serving.monitoring.requests import Observed

_views = ViewConsumer.as_asgi(view=api_view)
_site = ViewConsumer.as_asgi(view=site_view)


class _Stack(NamedTuple):
    with_cors: ASGIApp
    without_cors: ASGIApp
    has_chosen_origins: bool


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    """Every HTTP request and WebSocket that comes over the network."""
    if scope["type"] == "http":
        await Observed(scope, send).serve(_admit, scope, receive)
    else:
        await _admit(scope, receive, send)


async def _admit(scope: Scope, receive: Receive, send: Send) -> None:
    # Daphne takes `root_path` from a request header, so what it says is not used.
    prefix, path = settings.MOUNT_PREFIX, scope["path"]
    scope = {**scope, "root_path": prefix}
    if refusal := _dev_refusal(scope):
        await authentication.refuse(refusal, scope, receive, send)
    elif not (path.startswith(f"{prefix}/") or path in (prefix, "/ok")):
        await authentication.refuse(NotFound("Not found"), scope, receive, send)
    elif scope["type"] == "http" and _is_site(path.removeprefix(prefix)):
        # The admin gets no CORS headers, and its cookie means nothing to the API.
        await _site(scope, receive, send)
    else:
        await middleware_stack().with_cors(scope, receive, send)


def _dev_refusal(scope: Scope) -> Forbidden | None:
    if origins.is_open_dev_server() and not middleware_stack().has_chosen_origins:
        return origins.dev_refusal(Headers(scope=scope))
    return None


async def in_process(scope: Scope, receive: Receive, send: Send) -> None:
    """A request from the app's own code, which has its caller and may use disabled routes."""
    if match := routes.resolve(scope["path"]):
        located = {**scope, "located": routes.Located(scope["path"], match)}
        await authentication.in_its_context(_views, located, receive, send)
    else:
        await middleware_stack().without_cors(scope, receive, send)


@cache
def middleware_stack() -> _Stack:
    custom = customapp.load()
    chosen = cors.has_chosen_origins(custom)
    cors_options = cors.options(custom)
    inner = customapp.around(custom, _built_in) if custom else authentication.guarding(_built_in)
    return _Stack(cors.Cors(inner, chosen=chosen, **cors_options), inner, chosen)


async def _built_in(scope: Scope, receive: Receive, send: Send) -> None:
    """Serve a built-in route. A request that has no caller by now is on an open server or route."""
    scope.setdefault("caller", UNRESTRICTED)
    if scope["type"] == "http":
        await _views(scope, receive, send)
    elif scope["located"].match:
        await _sockets()(scope, receive, send)
    else:
        await send({"type": "websocket.close"})


@cache
def _sockets() -> ASGIApp:
    return URLRouter(get_resolver(routes.SOCKET_URLCONF).url_patterns)


def _is_site(path: str) -> bool:
    return routes.is_under_site(path) and (not customapp.load() or routes.is_site_page(path))
