"""Authentication: the one place where a request or a socket gets its `scope["caller"]`."""

from collections import deque
from collections.abc import Awaitable, Sequence

from django.conf import settings
from starlette.authentication import AuthCredentials
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentserver import db
from agentserver.api.errors import error_response
from agentserver.auth import apikeys, authenticator
from agentserver.auth.callers import Caller
from agentserver.db import encryption
from agentserver.encoding import Json
from agentserver.graphs import headers
from agentserver.serving import encryption_context, routes
from agentserver.serving.consumers import too_large


def guarding(
    app: ASGIApp, *, unknown_paths: bool = True, custom: Sequence[BaseRoute] = ()
) -> ASGIApp:
    """Authenticate requests before they reach `app`.

    `unknown_paths` says whether paths that are not built in, such as those of `custom`, need
    credentials too.
    """
    handler = authenticator.current()

    async def admitted(scope: Scope, receive: Receive, send: Send) -> None:
        with headers.forwarding(headers.listed(scope["headers"])):
            await in_its_context(app, scope, receive, send)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        located = routes.locate(scope)
        exempt = located.public if located.match else not unknown_paths
        if exempt or "caller" in scope or not (handler or apikeys.required):
            return await admitted(scope, receive, send)
        body = _BodyRecorder(receive)

        def authenticate() -> Awaitable[Caller]:
            if handler:
                return handler.caller(_request(scope, body, custom))
            return db.run_request(apikeys.authenticate, scope)

        if scope["type"] == "websocket":
            scope["authenticate"] = authenticate  # For each later command.
        try:
            caller = await authenticate()
        except ClientDisconnect:
            return None
        except Exception as error:
            return await refuse(error, scope, receive, send)
        return await admitted(identified(scope, caller), body.replay, send)

    return guarded


async def in_its_context(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Serve a request, whose caller is known by now, under its encryption context."""
    try:
        context = await encryption_context.of_request(scope)
    except Exception as error:
        return await refuse(error, scope, receive, send)
    with encryption.under(context):
        return await app(scope, receive, send)


def identified(scope: Scope, caller: Caller) -> Scope:
    """The scope with its caller, also where Starlette's `request.user` and `request.auth` look."""
    scope["caller"] = caller
    if caller.user:
        scope.update(user=caller.user, auth=AuthCredentials(caller.user.permissions))
    return scope


async def refuse(error: Exception, scope: Scope, receive: Receive, send: Send) -> None:
    match = (located := scope.get("located")) and located.match
    view = match and getattr(match.func, "view_class", None)
    answer = getattr(view, "error_response", error_response)(error)
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
    else:
        await Response(answer.content, answer.status_code, dict(answer.headers))(
            scope, receive, send
        )


class _BodyRecorder:
    """Lets a handler read the body, and then gives the same body to the route."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._read: deque[Message] = deque()
        self._size = 0

    async def record(self) -> Message:
        self._read.append(message := await self._receive())
        self._size += len(message.get("body", b""))
        if self._size > settings.MAX_BODY_BYTES:
            raise too_large()
        return message

    async def replay(self) -> Message:
        return self._read.popleft() if self._read else await self._receive()


def _request(scope: Scope, body: _BodyRecorder, custom: Sequence[BaseRoute]) -> Request:
    scope.setdefault("state", {})  # Shared with the copy, so that `request.state` reaches routes.
    seen = {**scope, "path_params": _path_params(scope, custom)}
    if scope["type"] == "http":
        return Request(seen, body.record)
    return Request({**seen, "type": "http", "method": "GET"}, _no_body)


def _path_params(scope: Scope, custom: Sequence[BaseRoute]) -> Json:
    if built_in := scope["located"].match:
        return dict(built_in.kwargs)
    for route in routes.flattened(custom):
        match, found = route.matches({**scope})
        if match == Match.FULL:
            return found.get("path_params", {})
    return {}


async def _no_body() -> Message:
    return {"type": "http.request"}
