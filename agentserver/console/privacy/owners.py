"""Whom a resource's metadata names as its owner."""

import re
from typing import Any

from django.db.models import Q

from agentserver.console.privacy import config
from agentserver.encoding import Json


def named_in(metadata: Json) -> set[str]:
    """The owners under the first of the owner keys that has any."""
    for key in config.current().owner_keys:
        value = metadata.get(key)
        listed = value if isinstance(value, list) else [value]
        if names := {str(each) for each in listed if type(each) in (str, int) and each != ""}:
            return names
    return set()


def may_name(identity: str) -> Q:
    """A condition, served by an index, that holds wherever `named_in` would give this identity."""
    forms: list[Any] = [identity]
    if re.fullmatch("-?[0-9]{1,18}", identity):
        forms.append(int(identity))
    found = Q(pk__in=[])
    for key in config.current().owner_keys:
        for form in forms:
            found |= Q(metadata__contains={key: form}) | Q(metadata__contains={key: [form]})
    return found
