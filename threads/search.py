"""Finding threads."""

from collections.abc import Iterable
from functools import lru_cache

from django.db.models import QuerySet

from agentserver.api.responses import sorted_by
from agentserver.auth.callers import Caller
from agentserver.db import encryption
from agentserver.encoding import Json
from threads import access, values
from threads.models import Thread

_COLUMNS = {"values": values.FIELDS, "context": ("config",), "error": ("error", "status")}


def matching(
    caller: Caller, given: Json, among: QuerySet[Thread] | None = None
) -> QuerySet[Thread]:
    allowed, filters = access.searchable(caller, given)
    found = Thread.objects.all() if among is None else among
    if allowed:
        found = found.filter(allowed)
    if filters["metadata"]:
        encryption.require_searchable("thread", "metadata", filters["metadata"])
        found = found.filter(metadata__contains=filters["metadata"])
    if filters["status"]:
        found = found.filter(status=filters["status"])
    if filters.get("ids"):
        found = found.filter(pk__in=filters["ids"])
    return found.filter(values.containing(filters["values"])) if filters["values"] else found


def listing(fields: Iterable[str], sort_by: str, sort_order: str) -> QuerySet[Thread]:
    """All threads in this order, loading what these fields of the API need and no more."""
    return _listing(frozenset(fields), sort_by, sort_order).all()


@lru_cache(maxsize=256)
def _listing(fields: frozenset[str], sort_by: str, sort_order: str) -> QuerySet[Thread]:
    """Built once for all searches, since copying a query costs less than building it."""
    columns = [column for name in fields for column in _COLUMNS.get(name, [name])]
    threads = Thread.objects.only(*columns)
    threads = sorted_by(threads, {"sort_by": sort_by, "sort_order": sort_order})
    return values.with_pages(threads) if "values" in fields else threads
