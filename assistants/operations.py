"""Finding and changing assistants, each behind the caller's authorization."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from uuid import UUID, uuid4, uuid5

from django.db import IntegrityError, transaction
from django.db.models import Max, QuerySet

from agentserver import graphs, project
from agentserver.api.errors import Conflict, Invalid, NotFound
from agentserver.auth.callers import Caller
from agentserver.db import encryption, prepared
from agentserver.encoding import Json
from agentserver.graphs import runconfig
from assistants import signals
from assistants.models import VERSIONED_FIELDS, Assistant, AssistantVersion

_DEFAULT_ID_NAMESPACE = UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8")


@cache
def default_id(graph_id: str) -> UUID:
    """The id of a graph's default assistant, which is the same on every server."""
    return uuid5(_DEFAULT_ID_NAMESPACE, graph_id)


def id_of(reference: str | UUID) -> UUID:
    """The id that a request means: a UUID, or a graph's name for its default assistant."""
    if graphs.exists(reference):
        return default_id(str(reference))
    try:
        return UUID(str(reference))
    except ValueError:
        known = ", ".join(project.current().graphs)
        raise Invalid(f"assistant_id: Must be a UUID or one of the graphs: {known}.") from None


def readable(caller: Caller, reference: str | UUID) -> Assistant:
    """Get an assistant that the caller may read, or raise `NotFound`."""
    assistant_id = id_of(reference)
    allowed = caller.authorize("assistants", "read", {"assistant_id": assistant_id})
    return _get(Assistant.objects.filter(allowed), assistant_id)


def runnable(caller: Caller, reference: str | UUID) -> Assistant:
    """Get an assistant that the caller may run. Anyone may run a graph's default one."""
    assistant_id = id_of(reference)
    if graph_id := _default_graph(assistant_id):
        return _default(graph_id)
    assistant = readable(caller, assistant_id)
    graphs.require(assistant.graph_id)
    return assistant


def matching(caller: Caller, filters: Json) -> QuerySet[Assistant]:
    """The assistants that match the filters, among those that the caller may list."""
    value = {"graph_id": None, "metadata": {}, "limit": 0, "offset": 0, **filters}
    found = Assistant.objects.filter(caller.authorize("assistants", "search", value))
    if graph_id := filters.get("graph_id"):
        graphs.require(graph_id)
        found = found.filter(graph_id=graph_id)
    if name := filters.get("name"):
        found = found.filter(name__icontains=name)
    encryption.require_searchable("assistant", "metadata", value["metadata"])
    return found.filter(metadata__contains=value["metadata"]) if value["metadata"] else found


def create(caller: Caller, given: Json) -> Assistant:
    graphs.require(given["graph_id"])
    config, context = runconfig.mirrored(given.get("config", {}), given.get("context"))
    value = {"assistant_id": uuid4(), "metadata": {}, **given, "config": config, "context": context}
    allowed = caller.authorize("assistants", "create", value)
    assistant_id = value["assistant_id"]
    if created := _try_insert(assistant_id, value):
        return created
    if given["if_exists"] == "do_nothing":
        allowed &= caller.authorize("assistants", "read", {"assistant_id": assistant_id})
        if existing := Assistant.objects.filter(allowed, pk=assistant_id).first():
            return existing
    raise Conflict(f"Assistant {assistant_id} already exists.")


def update(caller: Caller, reference: str | UUID, given: Json) -> Assistant:
    """Save a new version. Metadata is merged, and each other given field is replaced."""
    if "graph_id" in given:
        graphs.require(given["graph_id"])
    value = {"metadata": {}, **given}
    with _locked(_authorized(caller, "update", reference, value), reference) as assistant:
        for name in value.keys() & {"graph_id", "name", "description"}:
            setattr(assistant, name, value[name])
        if "config" in value or "context" in value:
            kept = {key: item for key, item in assistant.config.items() if key != "configurable"}
            assistant.config, assistant.context = runconfig.mirrored(
                value.get("config", kept), value.get("context")
            )
        assistant.metadata = {**assistant.metadata, **(value["metadata"] or {})}
        assistant.version = assistant.versions.aggregate(highest=Max("version"))["highest"] + 1
        assistant.save()
        _save_version(assistant)
    return assistant


def set_latest(caller: Caller, reference: str | UUID, version: int) -> Assistant:
    """Make an existing version the current one."""
    allowed = _authorized(caller, "update", reference, {"version": version})
    with _locked(allowed, reference) as assistant:
        chosen = version_of(assistant, version)
        for name in VERSIONED_FIELDS:
            setattr(assistant, name, getattr(chosen, name))
        assistant.save()
    return assistant


def version_of(assistant: Assistant, version: int) -> AssistantVersion:
    if not (found := assistant.versions.filter(version=version).first()):
        raise NotFound(f"Assistant {assistant.pk} has no version {version}.")
    return found


def delete(caller: Caller, reference: str | UUID, *, delete_threads: bool = False) -> None:
    # It reads nothing encrypted, so that it works once a tenant's key is gone.
    allowed = _authorized(caller, "delete", reference, {}).only("pk")
    about = {"assistant_id": _get(allowed, id_of(reference)).pk, "caller": caller}
    deleters: Any = signals.deleting_threads.send(Assistant, **about) if delete_threads else []
    with transaction.atomic():
        assistant = _get(allowed.select_for_update(no_key=True), id_of(reference))
        for _, delete_them in deleters:
            delete_them()
        signals.deleting.send(Assistant, **about)
        assistant.delete()


def create_defaults() -> None:
    for graph_id in project.current().graphs:
        _default(graph_id)


def _default(graph_id: str) -> Assistant:
    """Get or create a graph's default assistant."""
    assistant_id = default_id(graph_id)
    if found := prepared.get(Assistant.objects.all, assistant_id):
        return found
    fields = {
        "graph_id": graph_id,
        "name": graph_id,
        "description": project.current().graphs[graph_id].description,
        "metadata": {"created_by": "system"},
    }
    return _try_insert(assistant_id, fields) or Assistant.objects.get(pk=assistant_id)


def _default_graph(assistant_id: UUID) -> str | None:
    if assistant_id.version != 5:
        return None
    return next((g for g in project.current().graphs if default_id(g) == assistant_id), None)


def _try_insert(assistant_id: UUID, fields: Json) -> Assistant | None:
    """Create an assistant with its first version, or return None if the id is taken."""
    definition = {name: fields[name] for name in VERSIONED_FIELDS if name in fields}
    try:
        with transaction.atomic():
            assistant = Assistant.objects.create(assistant_id=assistant_id, **definition)
            _save_version(assistant)
    except IntegrityError:
        return None
    return assistant


def _save_version(assistant: Assistant) -> None:
    assistant.versions.create(**{name: getattr(assistant, name) for name in VERSIONED_FIELDS})


def _authorized(
    caller: Caller, action: str, reference: str | UUID, value: Json
) -> QuerySet[Assistant]:
    value["assistant_id"] = id_of(reference)
    return Assistant.objects.filter(caller.authorize("assistants", action, value))


@contextmanager
def _locked(among: QuerySet[Assistant], reference: str | UUID) -> Iterator[Assistant]:
    with transaction.atomic():
        assistant = _get(among.select_for_update(no_key=True), id_of(reference))
        encryption.adopt(assistant.metadata)
        yield assistant


def _get(among: QuerySet[Assistant], assistant_id: UUID) -> Assistant:
    try:
        return among.get(pk=assistant_id)
    except Assistant.DoesNotExist:
        raise NotFound(f"Assistant {assistant_id} not found.") from None
