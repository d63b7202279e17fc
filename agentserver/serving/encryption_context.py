"""Giving each request the context under which what it writes is encrypted."""

import binascii
from base64 import b64decode

import orjson
from starlette.datastructures import Headers
from starlette.types import Scope

from agentserver.api.errors import Invalid
from agentserver.auth import callers
from agentserver.db import encryption
from agentserver.db.encryption import contexts, handlers

HEADER = "X-Encryption-Context"
INHERITED = "encryption_context"
"""The key of the scope for the context of the code that makes an in-process request."""
_ANSWERED = "own_encryption_context"


async def of_request(scope: Scope) -> str | None:
    """The context from the request's header, as the project's context handler has left it."""
    if not encryption.has_handlers() or scope["located"].public:
        return None
    caller, sent = scope.get("caller"), Headers(scope=scope).get(HEADER)
    if not sent and scope.get(INHERITED):
        return scope[INHERITED]
    if caller is None and callers.app_rules():
        return None  # On a route that anyone may call, nobody has vouched for the header.
    if not (user := caller and (caller.user or _holder_of_a_key(caller))):
        return _decoded(sent)
    if _ANSWERED not in scope:  # A request may pass two guards.
        scope[_ANSWERED] = await handlers.context_for(user, _decoded(sent))
    return scope[_ANSWERED]


def _holder_of_a_key(caller: callers.Caller) -> callers.User | None:
    return callers.User({"identity": caller.identity}) if caller.identity else None


def _decoded(sent: str | None) -> str:
    if not sent:
        return contexts.EMPTY
    try:
        padded = sent.replace("-", "+").replace("_", "/") + "=" * (-len(sent) % 4)
        return contexts.encoded(orjson.loads(b64decode(padded, validate=True)))
    except (binascii.Error, orjson.JSONDecodeError):
        raise Invalid(f"{HEADER}: Must be a JSON object in Base64.") from None
    except ValueError as error:
        raise Invalid(f"{HEADER}: Is not usable, since {error}.") from None
