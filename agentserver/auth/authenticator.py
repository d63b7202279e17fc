"""Calling the app's `@auth.authenticate` handler, and making a `User` of what it returns."""

import asyncio
import dataclasses
import inspect
import logging
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from cachetools import TTLCache
from langgraph_sdk import Auth
from pydantic import BaseModel
from starlette.requests import Request

from agentserver import compat
from agentserver.api.errors import Unauthorized
from agentserver.api.parsers import parse_json
from agentserver.auth import callers
from agentserver.auth.callers import Caller, User
from agentserver.background import eventloop
from agentserver.encoding import Json, storable
from agentserver.project.env import ConfigError
from agentserver.runtime import outside_nodes

logger = logging.getLogger(__name__)

STAND_IN = "agentserver.stand_in"
"""The key in a scope under which a test server puts a user, in place of the handler's answer."""

_ARGUMENTS: dict[str, Callable[[Request], Any]] = {
    "request": lambda request: request,
    "scope": lambda request: request.scope,
    "path": lambda request: request.scope["path"],
    "method": lambda request: request.method,
    "path_params": lambda request: request.path_params,
    "query_params": lambda request: request.query_params,
    "headers": lambda request: dict(request.scope["headers"]),
    "authorization": lambda request: request.headers.get("authorization"),
    # What an earlier middleware found out, if there was one.
    "user": lambda request: request.scope.get("user"),
    "scopes": lambda request: list(getattr(request.scope.get("auth"), "scopes", ())),
}
_OPAQUE = {"request", "scope", "body", "user"}
"""Arguments that make no cache key. A user's `repr` may be an address that the next one reuses."""
_STANDARD_FIELDS = ("identity", "display_name", "is_authenticated", "permissions")


class Authenticator:
    """Makes a `Caller` of a request through the app's handler, with the optional cache."""

    def __init__(self, rules: Auth, caching: callers.AuthCache | None) -> None:
        self._rules = rules
        self._handler: Any = compat.authenticate_handler(rules)
        self._arguments = _handler_arguments(self._handler)
        self._cache_keys = caching.cache_keys if caching else []
        self._cache: TTLCache[Any, Caller] | None = None
        if caching and not self._cache_keys and self._arguments & _OPAQUE:
            logger.warning(
                "auth.cache has no effect without cache_keys, because the handler takes "
                "request, scope, body or user, and so may depend on any part of a request"
            )
        elif caching and caching.max_size:
            self._cache = TTLCache(caching.max_size, caching.ttl_seconds)

    async def caller(self, request: Request) -> Caller:
        if STAND_IN in request.scope:
            return Caller(as_user(request.scope[STAND_IN]), self._rules)
        if self._cache is None or not any(key := self._cache_key(request)):
            return Caller(as_user(await self._call_handler(request)), self._rules)
        if not (caller := self._cache.get(key)):
            caller = self._cache[key] = Caller(
                as_user(await self._call_handler(request)), self._rules
            )
        return caller

    def _cache_key(self, request: Request) -> tuple[Any, ...]:
        """The headers that `cache_keys` names, or else all that the handler is given."""
        if not self._cache_keys:
            return tuple(repr(_ARGUMENTS[name](request)) for name in sorted(self._arguments))
        given = (request.headers.getlist(name) for name in self._cache_keys)
        return tuple(tuple(values) if any(values) else () for values in given)

    async def _call_handler(self, request: Request) -> Any:
        arguments = {name: _ARGUMENTS[name](request) for name in self._arguments - {"body"}}
        if "body" in self._arguments:
            arguments["body"] = parse_json(await request.body() or b"{}")
        try:
            with outside_nodes.provide_store():
                if inspect.iscoroutinefunction(self._handler):
                    return await self._handler(**arguments)
                answer = await asyncio.to_thread(self._handler, **arguments)
                return await answer if inspect.isawaitable(answer) else answer
        except AssertionError as error:
            raise Unauthorized(str(error) or None) from None
        except SystemExit as error:
            raise eventloop.UserCodeExited(f"sys.exit({error.code!r}) was called") from error


@cache
def current() -> Authenticator | None:
    """The app's authenticator, or None if it has no `auth.path`."""
    rules = callers.app_rules()
    return Authenticator(rules, callers.config().cache) if rules else None


def as_user(answer: Any) -> User:
    """Make a `User` of what the handler returned, or raise `Unauthorized`."""
    if not answer:
        raise Unauthorized
    fields = _fields(answer)
    if not fields.get("is_authenticated", True):
        raise Unauthorized
    identity = fields.get("identity")
    if not isinstance(identity, str):
        raise TypeError("@auth.authenticate must return a string, or a user whose identity is one")
    # Without an identity, or with one that storing would change, two users could become one.
    if not identity or storable(identity) != identity:
        raise Unauthorized
    permissions = fields.get("permissions") or []
    fields["permissions"] = permissions.split() if type(permissions) is str else list(permissions)
    return User(fields, None if isinstance(answer, str | dict) else answer)


def _fields(answer: Any) -> Json:
    """The fields of a user given as a string, mapping, model, dataclass or other object."""
    if isinstance(answer, str):
        return {"identity": answer}
    if isinstance(answer, Mapping):
        return dict(answer)
    if isinstance(answer, BaseModel):
        names = [name for name, _ in answer]
    elif dataclasses.is_dataclass(answer):
        names = [field.name for field in dataclasses.fields(answer)]
    else:
        names = [name for name in getattr(answer, "__dict__", ()) if not name.startswith("_")]
    fields = {}
    for name in (*names, *_STANDARD_FIELDS):
        try:
            fields[name] = getattr(answer, name)
        except (AttributeError, NotImplementedError):  # Starlette's BaseUser raises the second.
            continue
    return fields


def _handler_arguments(handler: Any) -> set[str]:
    """The arguments that the handler asks for. One that we cannot give stops start-up."""
    known = {*_ARGUMENTS, "body"}
    parameters = inspect.signature(handler).parameters
    for name, parameter in parameters.items():
        gathers = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if not (name in known or gathers or parameter.default is not parameter.empty):
            raise ConfigError(
                f"auth.path: @auth.authenticate asks for {name!r}. "
                f"It can have: {', '.join(sorted(known))}"
            )
    return known & parameters.keys()
