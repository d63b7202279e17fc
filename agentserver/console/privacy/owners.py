"""Whom a resource's metadata names as its owner."""

import re
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet

from agentserver.console.privacy import config
from agentserver.db import encryption
from agentserver.db.encryption.documents import HIDDEN, MARK
from agentserver.encoding import Json

_PAGE = 1000


def named_in(metadata: Json) -> set[str]:
    """The owners under the first of the owner keys that has any."""
    for key in config.current().owner_keys:
        value = metadata.get(key)
        listed = value if isinstance(value, list) else [value]
        if names := {
            str(each) for each in listed if type(each) in (str, int) and each not in ("", HIDDEN)
        }:
            return names
    return set()


def naming(rows: QuerySet, identity: str) -> dict[UUID, set[str]]:
    """The rows that have this identity among their owners, each with all its owners."""
    found: dict[UUID, set[str]] = {}
    remaining = rows = rows.filter(_may_name(identity)).order_by("pk").values_list("pk", "metadata")
    with encryption.hiding_the_unreadable():
        while page := list(remaining[:_PAGE]):
            found |= {pk: named for pk, each in page if identity in (named := named_in(each))}
            remaining = rows.filter(pk__gt=page[-1][0])
    return found


def _may_name(identity: str) -> Q:
    """A condition for the index. Where the owner is encrypted, only decrypting it will tell."""
    forms: list[Any] = [identity]
    if re.fullmatch("-?[0-9]{1,18}", identity):
        forms.append(int(identity))
    found = Q(pk__in=[])
    for key in config.current().owner_keys:
        for form in forms:
            found |= Q(metadata__contains={key: form}) | Q(metadata__contains={key: [form]})
        for how in ("handled", "sealed"):
            found |= Q(metadata__contains={MARK: {how: [[[key]]]}})
    return found
