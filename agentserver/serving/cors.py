"""Which browser origins may call the API, over HTTP and WebSocket alike."""

from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import Receive, Scope, Send

from agentserver.project import env, http

_EXPOSED = [
    *("x-pagination-total", "x-pagination-next", "content-location", "location"),
    *("x-agent-session-id", "x-agent-invocation-id"),
]


class Cors(CORSMiddleware):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Browsers apply no CORS to sockets, and do send cookies with them.
        if scope["type"] == "websocket" and not self._may_connect(Headers(scope=scope)):
            await send({"type": "websocket.close"})
        else:
            await super().__call__(scope, receive, send)

    def _may_connect(self, headers: Headers) -> bool:
        origin = headers.get("origin")
        if origin is None or self.is_allowed_origin(origin):
            return True
        return origin.partition("://")[2] == headers.get("host")


def options(custom: Starlette | None) -> dict[str, Any]:
    """`http.cors`, or else the app's own CORS middleware, or else the defaults."""
    given = http.config().cors
    if given is None and custom and (own := _take_own(custom)) is not None:
        return own
    chosen = given.model_dump(exclude_none=True) if given else {}
    # Credentials or a pattern must not come with every origin unasked.
    anyone = "" if chosen.get("allow_credentials") or "allow_origin_regex" in chosen else "*"
    return {
        "allow_origins": _origins(anyone),
        "allow_methods": ["*"],
        "allow_headers": ["*"],
        "expose_headers": _EXPOSED,
        **chosen,
    }


def _origins(default: str) -> list[str]:
    """CORS_ALLOW_ORIGINS, with commas or as the JSON list that pydantic-settings reads."""
    written = env.text("CORS_ALLOW_ORIGINS")
    with suppress(ValidationError):
        return TypeAdapter(list[str]).validate_json(written)
    return env.items("CORS_ALLOW_ORIGINS", default)


def _take_own(custom: Starlette) -> dict[str, Any] | None:
    """Take the app's CORS middleware out, to go before authentication, which preflights fail."""
    for middleware in custom.user_middleware:
        kind: Any = middleware.cls
        if kind is CORSMiddleware and not middleware.args:
            custom.user_middleware.remove(middleware)
            return dict(middleware.kwargs)
    return None
