"""Who is calling, and what the app's `Auth` handlers let them touch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import Q
from langgraph_sdk import Auth

from agentserver.core import bridge
from agentserver.core.encoding import Json, plain
from agentserver.core.errors import Forbidden


class User(Mapping[str, Any]):
    """A user as graphs and handlers see one: every field by attribute and by key."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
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

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["_fields"][name]
        except KeyError:
            raise AttributeError(name) from None

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"User({self.identity!r})"


@dataclass(frozen=True)
class Caller:
    """The party behind an action. Without `rules` it may do anything."""

    user: User | None = None
    rules: Auth | None = None
    staff: str = ""
    """The staff member's name, for an action taken in the admin."""

    @property
    def identity(self) -> str:
        return self.user.identity if self.user else ""

    def authorize(self, resource: str, action: str, value: Json, field: str = "metadata") -> Q:
        """Run the most specific handler, which may edit `value`. Gives the rows it allows."""
        if not (self.rules and self.user and (handler := _handler(self.rules, resource, action))):
            return Q()
        context = Auth.types.AuthContext(
            permissions=self.user.permissions,
            user=self.user,
            resource=resource,  # type: ignore[arg-type]
            action=action,  # type: ignore[arg-type]
        )
        try:
            verdict = bridge.call(handler(ctx=context, value=value))
        except AssertionError as error:
            raise Forbidden(str(error) or None) from None
        if verdict is False:
            raise Forbidden
        return Q() if verdict is None or verdict is True else _as_filter(verdict, field)


UNRESTRICTED = Caller()


def _handler(rules: Auth, resource: str, action: str) -> Any:
    for key in ((resource, action), (resource, "*"), ("*", action), ("*", "*")):
        if found := rules._handlers.get(key):
            return found[-1]
    return rules._global_handlers[-1] if rules._global_handlers else None


def _as_filter(verdict: Json, field: str) -> Q:
    allowed = Q()
    for key, condition in plain(verdict).items():
        match condition:
            case {"$eq": wanted} if len(condition) == 1:
                pass
            case {"$contains": item} if len(condition) == 1:
                wanted = item if isinstance(item, list) else [item]
            case dict() if any(name.startswith("$") for name in condition):
                raise ValueError(f"An auth handler returned an unknown operator: {condition}")
            case wanted:
                pass
        allowed &= Q(**{f"{field}__contains": {key: wanted}})
    return allowed
