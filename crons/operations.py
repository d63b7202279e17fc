"""Finding and changing crons, each behind the caller's authorization."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID, uuid4

from django.db import transaction
from django.db.models import Q, QuerySet
from langgraph_sdk import Auth

from agentserver import db
from agentserver.api.errors import Forbidden, Invalid, NotFound
from agentserver.auth.callers import Caller
from agentserver.db import encryption
from agentserver.encoding import Json, plain
from agentserver.graphs import runconfig
from assistants import operations as assistants
from assistants.models import Assistant
from crons import firing, schedule
from crons.models import Cron, OnRunCompleted
from runs.models import Run, RunStatus, Strategy
from threads import access
from threads.models import Thread

_SETTINGS = ("schedule", "timezone", "end_time", "enabled", "on_run_completed")


def create(caller: Caller, thread_id: UUID | None, given: Json) -> Cron:
    """Create a cron from a validated `CronCreate`. With no thread, it is stateless."""
    value: Json = {"cron_id": uuid4(), "thread_id": thread_id, "user_id": caller.identity or None}
    cron = Cron(**value, creator=caller.user and dict(caller.user))
    value |= {"end_time": None, "assistant_id": _assistant_id(given["assistant_id"])}
    value |= _handler_value(given)
    value["payload"]["assistant_id"] = str(value["assistant_id"])
    value["payload"]["config"] = _with_configurable(value["payload"].get("config"))
    caller.authorize("crons", "create", value)
    cron.assistant = assistants.runnable(caller, given["assistant_id"])
    _apply(cron, value)
    _check_payload(cron)
    runnable = _may_run_on(caller, thread_id, cron) if thread_id else None
    with transaction.atomic():
        _lock_assistant(cron.assistant_id)
        if thread_id:
            access.lock(thread_id, runnable, brief=True)
        cron.created_at = cron.updated_at = db.now()
        schedule.refuse_if_ambiguous(cron.schedule)
        _reschedule(cron, must_be_due=True)
        cron.save(force_insert=True)
    return cron


def configure(cron: Cron, given: Json) -> None:
    """Set up an unsaved cron from a validated `CronCreate`, with no handler asked."""
    _apply(cron, _handler_value(given))
    _check_payload(cron)
    schedule.refuse_if_ambiguous(cron.schedule)
    due = schedule.next_due(cron.schedule, cron.timezone, db.now())
    cron.next_run_date = firing.unless_ended(cron, due)


def readable(caller: Caller, cron_id: UUID) -> Cron:
    """Get a cron that the caller may read, or raise `NotFound`."""
    allowed = caller.authorize("crons", "read", {"cron_id": cron_id})
    cron = _get(Cron.objects.filter(allowed), cron_id)
    _check_own_or_allowed(caller, cron, "read")
    return cron


def matching(caller: Caller, filters: Json) -> QuerySet[Cron]:
    """The crons that match the filters, among those that the caller may list."""
    value = {"assistant_id": None, "thread_id": None, "limit": 0, "offset": 0, **filters}
    value["metadata"] = filters.get("metadata", {})
    if value["assistant_id"]:
        value["assistant_id"] = assistants.id_of(value["assistant_id"])
    found = Cron.objects.filter(caller.authorize("crons", "search", value))
    for name in ("assistant_id", "thread_id", "enabled"):
        if value.get(name) is not None:
            found = found.filter(**{name: value[name]})
    found = found.filter(_on_searchable_threads(caller, named=bool(value["thread_id"])))
    encryption.require_searchable("cron", "metadata", value["metadata"])
    return found.filter(metadata__contains=value["metadata"]) if value["metadata"] else found


def update(caller: Caller, cron_id: UUID, given: Json) -> Cron:
    """Change a cron. Metadata is merged, and each other given field is replaced."""
    among, value = _authorize_update(caller, cron_id, given)
    with transaction.atomic():
        cron = _get(among.select_for_update(), cron_id)
        encryption.adopt(cron.metadata)
        timing, payload = _timing(cron), cron.payload
        _apply(cron, value)
        if cron.payload != payload:
            _check_payload(cron)
        cron.updated_at = db.now()
        if cron.schedule != timing[0]:
            schedule.refuse_if_ambiguous(cron.schedule)
        # A cron can be disabled even while its time zone cannot be loaded.
        if _timing(cron) not in (timing, (*timing[:-1], False)):
            _reschedule(cron, must_be_due="schedule" in given)
        cron.save()
    return cron


def set_enabled(caller: Caller, cron_id: UUID, enabled: bool) -> Cron:
    return update(caller, cron_id, {"enabled": enabled})


def fire_now(caller: Caller, cron_id: UUID, queued_as: Json | None = None) -> Run:
    """Start one run outside the schedule, even if the cron is disabled.

    `queued_as` is from `firing.priority_settings`.
    """
    among, _ = _authorize_update(caller, cron_id, {})
    with transaction.atomic():
        if thread_id := _get(among, cron_id).thread_id:
            access.lock(thread_id)
        cron = _get(among.select_for_update(), cron_id)
        run = firing.start_run(cron, caller.staff, queued_as)
        among.filter(pk=cron_id).update(
            last_fired_at=run.created_at, last_run_id=run.pk, last_error=None
        )
    return run


def delete(caller: Caller, cron_id: UUID) -> None:
    allowed = caller.authorize("crons", "delete", {"cron_id": cron_id})
    # It reads nothing encrypted, so that it works once a tenant's key is gone.
    cron = _get(Cron.objects.filter(allowed).only("thread", "user_id"), cron_id)
    _check_own_or_allowed(caller, cron, "update")
    if not Cron.objects.filter(allowed, pk=cron_id).delete()[0]:
        raise _not_found(cron_id)


def delete_with_threads(thread_ids: Sequence[UUID], **_: Any) -> None:
    Cron.objects.filter(thread__in=thread_ids).delete()


def delete_with_assistant(assistant_id: UUID, **_: Any) -> None:
    Cron.objects.filter(assistant=assistant_id).delete()


def _assistant_id(reference: str) -> UUID:
    try:
        return assistants.id_of(reference)
    except Invalid:
        raise NotFound(f"There is no assistant or graph {reference!r}.") from None


def _handler_value(given: Json) -> Json:
    """The request as an auth handler gets it. Its two `metadata` entries are one dict."""
    metadata = dict(given.get("metadata", {}))
    payload = {**given.get("payload", {}), "metadata": metadata}
    settings = {name: given[name] for name in _SETTINGS if name in given}
    return {**settings, "payload": payload, "metadata": metadata}


def _with_configurable(config: Json | None) -> Json:
    """Copy a config, with a `configurable` in which a handler can read and set keys."""
    config = config or {}
    return {**config, "configurable": {**(config.get("configurable") or {})}}


def _apply(cron: Cron, value: Json) -> None:
    """Copy a request, as the auth handler left it, onto the cron."""
    for name in value.keys() & _SETTINGS:
        if value[name] is not None or name == "end_time":
            setattr(cron, name, value[name])
    default = cron.on_run_completed or OnRunCompleted.DELETE.value
    cron.on_run_completed = None if cron.thread_id else default
    cron.payload = {**cron.payload, **value["payload"]}
    in_payload = cron.payload.pop("metadata", None)
    cron.metadata = {**cron.metadata, **(in_payload or {}), **(value.get("metadata") or {})}


def _check_payload(cron: Cron) -> None:
    """Refuse a run request that would fail at every firing."""
    options = firing.options_of(cron)
    runconfig.mirrored(options.config, options.execution.context)


def _on_searchable_threads(caller: Caller, *, named: bool) -> Q:
    """The crons that the threads' handler lets the caller list. `named` means on one thread."""
    search: Json = {"metadata": {}, "values": {}, "status": None, "limit": 0, "offset": 0}
    regardless = Q(thread=None) | Q(user_id=caller.identity)
    try:
        searchable = caller.authorize("threads", "search", search, "thread__metadata")
    except (Forbidden, Auth.exceptions.HTTPException):
        if named:
            raise
        return regardless  # An app may let users list their crons and not search threads.
    return searchable if named or not searchable else regardless | searchable


def _check_own_or_allowed(caller: Caller, cron: Cron, action: str) -> None:
    """Ask the thread's handler too, before a caller reads or deletes another user's cron."""
    if cron.thread_id and cron.user_id != caller.identity:
        _check_thread(cron, access.allowed(caller, action, cron.thread_id))


def _authorize_update(caller: Caller, cron_id: UUID, given: Json) -> tuple[QuerySet[Cron], Json]:
    """Return the crons that the caller may change, and the change as the handler left it.

    A cron may be changed only by a caller who could have created it as it will be.
    """
    value = {"cron_id": cron_id, "schedule": None, **_handler_value(given)}
    among = Cron.objects.filter(caller.authorize("crons", "update", value))
    cron = _get(among, cron_id)
    if cron.thread_id:
        _apply(cron, value)
        _check_thread(cron, _may_run_on(caller, cron.thread_id, cron))
    return among, value


def _check_thread(cron: Cron, allowed: Q) -> None:
    if allowed and not Thread.objects.filter(allowed & Q(pk=cron.thread_id)).exists():
        raise _not_found(cron.pk)


def _may_run_on(caller: Caller, thread_id: UUID, cron: Cron) -> Q:
    """The threads on which the caller may start this cron's runs. No handler is asked later."""
    strategy = cron.payload.get("multitask_strategy", Strategy.ENQUEUE.value)
    config = _with_configurable(plain(cron.payload.get("config")))
    config["configurable"] |= runconfig.user_values(caller.user)
    kwargs: Json = {"input": None, "command": None, "context": {}, "temporary": False}
    run = {
        "run_id": uuid4(),
        "assistant_id": cron.assistant_id,
        "status": RunStatus.PENDING.value,
        "metadata": dict(cron.metadata),
        "multitask_strategy": strategy,
        "prevent_insert_if_inflight": strategy == Strategy.REJECT,
        "if_not_exists": "reject",
        "after_seconds": 0,
        "kwargs": {**kwargs, **plain(cron.payload), "config": config},
    }
    may_read = access.allowed(caller, "read", thread_id)
    return may_read & access.allowed(caller, "create_run", thread_id, run)


def _lock_assistant(assistant_id: UUID) -> None:
    """Lock the assistant, so that its deletion either comes first or sees the new cron."""
    if not Assistant.objects.select_for_update(no_key=True).filter(pk=assistant_id).exists():
        raise NotFound(f"Assistant {assistant_id} not found.")


def _timing(cron: Cron) -> tuple[Any, ...]:
    return cron.schedule, cron.timezone, cron.end_time, cron.enabled


def _reschedule(cron: Cron, *, must_be_due: bool) -> None:
    """Set the next due time. With `must_be_due`, refuse a schedule that is never due."""
    find = schedule.first_due if must_be_due else schedule.next_due
    due = find(cron.schedule, cron.timezone, cron.updated_at)
    cron.next_run_date = firing.unless_ended(cron, due)


def _get(among: QuerySet[Cron], cron_id: UUID) -> Cron:
    try:
        return among.get(pk=cron_id)
    except Cron.DoesNotExist:
        raise _not_found(cron_id) from None


def _not_found(cron_id: UUID) -> NotFound:
    return NotFound(f"Cron {cron_id} not found.")
