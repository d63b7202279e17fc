"""Calling the app's `@auth.authenticate` handler, and making a `User` of what it returns."""

import asyncio
import dataclasses
import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from cachetools import TTLCache
from langgraph_sdk import Auth
from pydantic import BaseModel
from starlette.requests import Request

from agentserver.core import auth, bridge, compat
from agentserver.core.auth import Caller, User
from agentserver.core.encoding import Json, storable
from agentserver.core.env import ConfigError
from agentserver.core.errors import Unauthorized
from agentserver.core.parsing import parsed_json

_ARGUMENTS: dict[str, Callable[[Request], Any]] = {
    "request": lambda request: request,
    "scope": lambda request: request.scope,
    "path": lambda request: request.scope["path"],
    "method": lambda request: request.method,
    "path_params": lambda request: request.path_params,
    "query_params": lambda request: request.query_params,
    "headers": lambda request: dict(request.scope["headers"]),
    "authorization": lambda request: request.headers.get("authorization"),
}
_STANDARD_FIELDS = ("identity", "display_name", "is_authenticated", "permissions")


class Authenticator:
    def __init__(self, rules: Auth, caching: auth.AuthCache | None) -> None:
        self._rules = rules
        self._handler: Any = compat.authenticate_handler(rules)
        self._wants = _wanted(self._handler)
        self._cache_keys = caching.cache_keys if caching else []
        self._cache: Any = TTLCache(caching.max_size, caching.ttl_seconds) if caching else {}

    async def caller(self, request: Request) -> Caller:
        key = tuple(tuple(request.headers.getlist(name)) for name in self._cache_keys)
        if known := self._cache.get(key):
            return known
        caller = Caller(as_user(await self._ask(request)), self._rules)
        if any(map(any, key)):
            self._cache[key] = caller
        return caller

    async def _ask(self, request: Request) -> Any:
        arguments = {name: _ARGUMENTS[name](request) for name in self._wants - {"body"}}
        if "body" in self._wants:
            arguments["body"] = parsed_json(await request.body() or b"{}")
        try:
            if inspect.iscoroutinefunction(self._handler):
                return await self._handler(**arguments)
            answer = await asyncio.to_thread(self._handler, **arguments)
            return await answer if inspect.isawaitable(answer) else answer
        except AssertionError as error:
            raise Unauthorized(str(error) or None) from None
        except SystemExit as error:
            raise bridge.UserCodeExited(f"sys.exit({error.code!r}) was called") from error


@cache
def current() -> Authenticator | None:
    rules = auth.app_rules()
    return Authenticator(rules, auth.config().cache) if rules else None


def as_user(answer: Any) -> User:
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


def _wanted(handler: Any) -> set[str]:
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
