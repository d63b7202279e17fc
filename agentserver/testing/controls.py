"""What a server under test offers and no other does: a reset, and callers who skip sign-in."""

import json
import os
import secrets

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from agentserver import db
from agentserver.auth import authenticator
from agentserver.testing import data
from agentserver.testing.server import RESET_PATH, TOKEN_HEADER, TOKEN_VARIABLE, USER_HEADER

_OURS = {TOKEN_HEADER.encode(), USER_HEADER.encode()}


def around(app: ASGIApp) -> ASGIApp:
    """Obey the requests that carry the test run's token, and pass on the rest untouched."""
    token = os.environ[TOKEN_VARIABLE].encode()

    async def controlled(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        if not secrets.compare_digest(headers.get(TOKEN_HEADER, "").encode(), token):
            return await app(scope, receive, send)
        if scope["path"] == RESET_PATH:
            await db.run(data.reset)
            reply = JSONResponse({"has_users": authenticator.current() is not None})
            return await reply(scope, receive, send)
        others = [header for header in scope["headers"] if header[0] not in _OURS]
        user = json.loads(headers[USER_HEADER])
        return await app({**scope, "headers": others, authenticator.STAND_IN: user}, receive, send)

    return controlled
