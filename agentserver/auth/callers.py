"""Who is calling, and what the app's `Auth` handlers let them touch."""

from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any

from django.db.models import F, Func, JSONField, Q, Value
from django.db.models.lookups import Exact
from langgraph_sdk import Auth
from pydantic import BaseModel, Field

from agentserver import compat, project
from agentserver.api.errors import Forbidden
from agentserver.auth import node
from agentserver.background import eventloop
from agentserver.db import encryption
from agentserver.encoding import Json, plain
from agentserver.project import javascript, usercode
from agentserver.project.env import ConfigError
from agentserver.runtime import outside_nodes


class AuthCache(project.StrictSection):
    cache_keys: list[str] = []
    ttl_seconds: float = Field(60, ge=0)
    max_size: int = Field(1000, ge=0)


class AuthOpenApi(project.Section):
    securitySchemes: dict[str, Json] = {}
    security: list[dict[str, list[str]]] = []
    paths: dict[str, dict[str, list[dict[str, list[str]]]]] = {}


class AuthSection(project.StrictSection):
    path: str | None = None
    disable_studio_auth: bool | None = None
    openapi: AuthOpenApi | None = None
    cache: AuthCache | None = None


@cache
def config() -> AuthSection:
    return project.current().section("auth", AuthSection)


@cache
def app_rules() -> Auth | None:
    """The app's `Auth`, if it has one."""
    if (reference := config().path) is None:
        return None
    if in_node := javascript.parse(project.current(), reference):
        return node.load(in_node)
    found = usercode.load(reference, "auth.path")
    where = f"{project.current().source_of('auth')}: auth.path ({reference})"
    if not isinstance(found, Auth):
        raise ConfigError(f"{where}: expected a langgraph_sdk.Auth, not {type(found).__name__}")
    if compat.authenticate_handler(found) is None:
        raise ConfigError(f"{where}: it has no @auth.authenticate handler")
    return found


class User(Mapping[str, Any]):
    """A user as graphs and handlers see one: every field by attribute and by key."""

    def __init__(self, fields: Mapping[str, Any], original: Any = None) -> None:
        """Wrap a user's fields. `original` is the app's own object, whose methods still work."""
        self._original = original
        defaults = {"display_name": fields["identity"], "is_authenticated": True, "permissions": []}
        self._fields = {**defaults, **fields}

    @property
    def identity(self) -> str:
        return self["identity"]

    @property
    def display_name(self) -> str:
        return self["display_name"]

    @property
    def is_authenticated(self) -> bool:
        return self["is_authenticated"]

    @property
    def permissions(self) -> Sequence[str]:
        return self["permissions"]

    def model_dump(self, **options: Any) -> Json:
        """The fields, for code that expects a pydantic model."""
        if isinstance(self._original, BaseModel):
            return self._original.model_dump(**options)
        return {**self._fields}

    dict = model_dump

    def __getattr__(self, name: str) -> Any:
        if name in (fields := self.__dict__.get("_fields", {})):
            return fields[name]
        if name.startswith("_") or self._original is None:
            raise AttributeError(name)
        return getattr(self._original, name)

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __hash__(self) -> int:
        return hash(self.identity)

    def __repr__(self) -> str:
        return f"User({self.identity!r})"


@dataclass(frozen=True)
class Caller:
    """The party behind an action. `rules` is the app's `Auth`; without it, anything is allowed."""

    user: User | None = None
    rules: Auth | None = None
    staff: str = ""
    """The staff member's name, for an action taken in the admin."""
    api_key: str = ""
    """The name of the built-in key that the request carried."""

    @classmethod
    def of(cls, user: User | None) -> "Caller":
        """A user who was authenticated earlier, under the app's handlers."""
        return cls(user, app_rules()) if user else UNRESTRICTED

    @property
    def identity(self) -> str:
        if self.user:
            return self.user.identity
        return self.api_key and f"key:{self.api_key}"

    def authorize(self, resource: str, action: str, value: Json, field: str = "metadata") -> Q:
        """Run the app's most specific handler, and return a filter for the rows it allows.

        The handler may edit `value`. The filter applies to the JSON column `field`.
        """
        handler = self.rules and compat.resource_handler(self.rules, resource, action)
        if not (handler and self.user):
            return Q()
        context = Auth.types.AuthContext(
            permissions=self.user.permissions,
            user=self.user,
            resource=resource,  # type: ignore[arg-type]
            action=action,  # type: ignore[arg-type]
        )
        try:
            verdict = eventloop.call(_call_handler(handler, context, value))
        except AssertionError as error:
            raise Forbidden(str(error) or None) from None
        if verdict is False:
            raise Forbidden
        return Q() if verdict is None or verdict is True else _as_filter(plain(verdict), field)


UNRESTRICTED = Caller()

acting_for: ContextVar[User | None] = ContextVar("acting_for")
"""Whose graph this code belongs to. `get_client()` with no URL acts as that user."""


_ALWAYS_GIVEN: dict[tuple[str, str], Json] = {
    ("assistants", "update"): {"graph_id": None, "name": None, "config": {}, "context": None},
    ("crons", "update"): {"end_time": None, "on_run_completed": None},
    ("store", "put"): {"ttl": None},
    ("store", "get"): {"refresh_ttl": None},
    ("store", "search"): {"refresh_ttl": None},
}
"""Keys that a handler can read even if the request left them out."""


async def _call_handler(handler: Any, context: Any, value: Json) -> Any:
    defaults = _ALWAYS_GIVEN.get((context.resource, context.action), {})
    absent = {key: default for key, default in defaults.items() if key not in value}
    value.update(deepcopy(absent))
    with outside_nodes.provide_store():
        verdict = await handler(ctx=context, value=value)
    for key, default in absent.items():
        if key in value and value[key] == default:
            del value[key]  # To an update, an empty value is not the same as none.
    return verdict


def _as_filter(verdict: Any, field: str) -> Q:
    """Turn the filter that a handler returned into a query condition."""
    if not isinstance(verdict, dict):
        raise TypeError(f"An auth handler must return None, a bool or a dict, not {verdict!r}")
    encryption.note_filter(verdict)
    return Q(*(_condition(field, key, condition) for key, condition in verdict.items()))


def _condition(field: str, key: str, condition: Any) -> Q:
    match condition:
        case _ if key.startswith("$"):
            raise ValueError(f"An auth handler returned an unknown operator: {key}")
        case {"$eq": wanted} if len(condition) == 1:
            return _equal(field, key, wanted)
        case {"$contains": item} if len(condition) == 1:
            return Q(**{f"{field}__contains": {key: item if isinstance(item, list) else [item]}})
        case dict() if any(name.startswith("$") for name in condition):
            raise ValueError(f"An auth handler returned an unknown operator: {condition}")
    return _equal(field, key, condition)


def _equal(field: str, key: str, wanted: Any) -> Q:
    contained = Q(**{f"{field}__contains": {key: wanted}})
    if not isinstance(wanted, list | dict):
        return contained
    # Containment, which the index serves, would also admit a longer list or a larger object.
    stored = Func(F(field), Value(key), function="jsonb_extract_path", output_field=JSONField())
    return contained & Q(Exact(stored, Value(wanted, JSONField())))
