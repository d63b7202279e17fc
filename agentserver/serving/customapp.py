"""The Starlette, FastAPI or Hono app that `http.app` names."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, partial
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Match, Mount, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from agentserver import project
from agentserver.auth.callers import acting_for
from agentserver.project import http, javascript, usercode
from agentserver.project.env import ConfigError
from agentserver.runtime import outside_nodes
from agentserver.serving import authentication, hono, routes

logger = logging.getLogger(__name__)

_state: dict[str, Any] = {}
"""What the app's lifespan yielded, which its routes find in `request.state`."""


@cache
def load() -> Starlette | None:
    if (reference := http.config().app) is None:
        return None
    if in_node := javascript.parse(project.current(), reference):
        return hono.load(in_node)
    app = usercode.load(reference, "http.app")
    if not isinstance(app, Starlette):
        raise ConfigError(
            f"{project.current().path}: http.app ({reference}): "
            f"expected a Starlette or FastAPI app, not {type(app).__name__}"
        )
    return app


def around(app: Starlette, built_in: ASGIApp) -> ASGIApp:
    """The app's middleware around every route, with the built-in routes ahead of its own."""
    config = http.config()
    for path, protocol in _paths(app.routes, unlisted=True):
        # Only a Python app can be older than a built-in route.
        if protocol == "http" and not javascript.parse(project.current(), config.app):
            routes.give_way_to(path)
    home = {"type": "http", "method": "GET", "path": "/", "headers": []}
    if any(route.matches({**home})[0] != Match.NONE for route in routes.flattened(app.routes)):
        routes.give_way_to("/")  # A mount or a catch-all serves it without naming it.

    guarding = partial(
        authentication.guarding, unknown_paths=config.enable_custom_route_auth, custom=app.routes
    )

    def switch(app: ASGIApp) -> ASGIApp:
        async def choose(scope: Scope, receive: Receive, send: Send) -> None:
            await (built_in if scope["located"].match else app)(scope, receive, send)

        return guarding(choose)

    async def with_state(scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"] = {**_state, **scope.get("state", {})}
        with outside_nodes.provide_store():
            await inner(scope, receive, send)

    app.user_middleware.append(Middleware(switch))
    app.middleware_stack = _middleware_stack(app)
    inner: ASGIApp = app
    if config.middleware_order == "auth_first":
        inner = guarding(app)
    return with_state


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[None]:
    stack = AsyncExitStack()
    acting = acting_for.set(None)  # Tasks that the lifespan starts inherit it.
    try:
        context: Any = app.router.lifespan_context(app)
        with outside_nodes.provide_store():
            _state.update(await stack.enter_async_context(context) or {})
    except (Exception, SystemExit) as error:
        raise ConfigError(
            f"http.app: its lifespan failed: {usercode.format_error(error)}"
        ) from None
    finally:
        acting_for.reset(acting)
    try:
        yield
    finally:
        try:
            with outside_nodes.provide_store():
                await stack.aclose()
        except Exception:
            logger.exception("http.app: its lifespan failed while shutting down")


def warn_of_hidden_routes(app: Starlette) -> None:
    for path, protocol in _paths(app.routes):
        if routes.is_served(path, protocol) or routes.is_site_page(routes.example_of(path)):
            logger.warning("http.app: %s is never reached: a built-in route has that path", path)


def _middleware_stack(app: Starlette) -> ASGIApp:
    try:
        return app.build_middleware_stack()
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(
            f"http.app: its middleware failed: {usercode.format_error(error)}"
        ) from None


def _paths(among: list[Any], prefix: str = "", *, unlisted: bool = False) -> list[tuple[str, str]]:
    found = []
    for entry in routes.flattened(among):
        route = getattr(entry, "original_route", entry)
        if isinstance(route, Mount):
            found += _paths(route.routes, prefix + entry.path, unlisted=unlisted)
        elif hasattr(route, "path") and (unlisted or getattr(entry, "include_in_schema", True)):
            protocol = "websocket" if isinstance(route, WebSocketRoute) else "http"
            found.append((prefix + (entry.path or route.path), protocol))
    return found
