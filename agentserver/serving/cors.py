"""Which browser origins may call the API, over HTTP and WebSocket alike."""

from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from agentserver.project import env, http
from agentserver.serving import origins

_EXPOSED = [
    *("x-pagination-total", "x-pagination-next", "content-location", "location"),
    *("x-agent-session-id", "x-agent-invocation-id"),
]


class Cors(CORSMiddleware):
    """Starlette's CORS. It also guards sockets, and marks a request's `untrusted_origin`."""

    def __init__(self, app: ASGIApp, *, chosen: bool, **options: Any) -> None:
        super().__init__(app, **options)
        self._chosen = chosen

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if (origin := headers.get("origin")) is not None and not self._trusts(origin, headers):
            scope["untrusted_origin"] = origin
        # Browsers apply no CORS to sockets, and do send cookies with them.
        if scope["type"] == "websocket" and not self._may_connect(headers):
            await send({"type": "websocket.close"})
        else:
            await super().__call__(scope, receive, send)

    def _trusts(self, origin: str, headers: Headers) -> bool:
        """Like `is_allowed_origin`, except that a `*` which nobody wrote does not count."""
        allowed = self.is_allowed_origin if self._chosen else origins.is_familiar
        return allowed(origin) or origins.is_own(origin, headers)

    def _may_connect(self, headers: Headers) -> bool:
        origin = headers.get("origin")
        if origin is None or self.is_allowed_origin(origin):
            return True
        return origin.partition("://")[2] == headers.get("host")


def has_chosen_origins(custom: Starlette | None) -> bool:
    """Whether the project says which origins it allows. Ask before `options` edits the app."""
    given = http.config().cors
    if given is None and custom and _own(custom):
        return True
    in_config = given and (
        given.allow_origins is not None or given.allow_origin_regex or given.allow_credentials
    )
    return bool(in_config or env.text("CORS_ALLOW_ORIGINS"))


def options(custom: Starlette | None) -> dict[str, Any]:
    """`http.cors`, or else the app's own CORS middleware, or else the defaults."""
    given = http.config().cors
    if given is None and custom and (own := _own(custom)):
        # It must go before authentication, which preflights fail.
        custom.user_middleware.remove(own)
        return dict(own.kwargs)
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


def _own(custom: Starlette) -> Middleware | None:
    """The app's own CORS middleware."""
    for middleware in custom.user_middleware:
        kind: Any = middleware.cls
        if kind is CORSMiddleware and not middleware.args:
            return middleware
    return None
