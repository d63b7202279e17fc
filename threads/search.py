"""Finding threads."""

from django.db.models import QuerySet

from agentserver.auth.callers import Caller
from agentserver.encoding import Json
from threads import access, values
from threads.models import Thread

_COLUMNS = {"values": values.FIELDS, "context": ("config",), "error": ("error", "status")}


def matching(caller: Caller, given: Json) -> QuerySet[Thread]:
    allowed, filters = access.searchable(caller, given)
    found = Thread.objects.filter(allowed)
    if filters["metadata"]:
        found = found.filter(metadata__contains=filters["metadata"])
    if filters["status"]:
        found = found.filter(status=filters["status"])
    if filters.get("ids"):
        found = found.filter(pk__in=filters["ids"])
    return found.filter(values.containing(filters["values"])) if filters["values"] else found


def loading_only(threads: QuerySet[Thread], fields: set[str]) -> QuerySet[Thread]:
    """Load what these fields of the API need, and no more."""
    threads = threads.only(*(column for name in fields for column in _COLUMNS.get(name, [name])))
    return values.with_pages(threads) if "values" in fields else threads
