"""Creating, changing, copying and removing threads."""

from collections.abc import Sequence
from datetime import timedelta
from uuid import UUID, uuid4

from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Now
from langgraph.types import StateUpdate

from agentserver.api.errors import Conflict, Invalid, NotFound
from agentserver.auth.callers import UNRESTRICTED, Caller
from agentserver.db import encryption
from agentserver.encoding import Json
from agentserver.events import writer
from threads import access, config, signals, snapshots, state
from threads.checkpoints import api as checkpoints
from threads.commands import to_command
from threads.derived import is_derived
from threads.models import Thread, ThreadStatus, TtlStrategy, ValuePage
from threads.snapshots import Summary

# If a copy is cut short, the sweep removes its hidden thread after this long.
_UNFINISHED_COPY_SECONDS = 3600


def insert(
    thread_id: UUID,
    metadata: Json,
    ttl: Json | None = None,
    *,
    chosen: bool = False,
    derived: bool = False,
) -> bool:
    """Add a thread unless its id is taken. A `chosen` id may have been used before."""
    if is_derived(thread_id) and not derived:
        if Thread.objects.filter(pk=thread_id).exists():
            return False
        raise Invalid(f"thread_id: {thread_id} is of a form that is reserved for sessions.")
    encryption.begin_a_row()
    minutes, strategy = _ttl(ttl)
    fields = {
        **dict.fromkeys(("created_at", "updated_at", "state_updated_at"), Now()),
        "metadata": metadata,
        "ttl_minutes": minutes,
        "ttl_strategy": strategy,
        "expires_at": None if minutes is None else Now() + timedelta(minutes=minutes),
    }
    if not chosen:
        Thread.objects.create(pk=thread_id, **fields)
        return True
    _, added = Thread.with_discarded.only("pk").get_or_create(fields, pk=thread_id)
    if added:
        checkpoints.start_afresh(thread_id)
    return added


def create(caller: Caller, given: Json) -> Thread:
    thread_id = given.get("thread_id") or uuid4()
    value = {"metadata": {}, **given}
    allowed = access.allowed(caller, "create", thread_id, value)
    metadata, edit = value["metadata"] or {}, None
    supersteps = [list(map(_edit, step["updates"])) for step in given.get("supersteps", [])]
    if supersteps:
        if access.peek(thread_id):
            return _existing(caller, thread_id, allowed, given["if_exists"])
        edit = state.prepare_edit(Thread(pk=thread_id, metadata=metadata), caller.user, supersteps)
    with transaction.atomic():
        if is_new := insert(thread_id, metadata, value.get("ttl"), chosen="thread_id" in given):
            if edit:
                edit.store(access.lock(thread_id))
            created = access.find(thread_id, whole=True)
    if not is_new:
        return _existing(caller, thread_id, allowed, given["if_exists"])
    if edit:
        state.wait_until_announced(thread_id)
    return created


def update(caller: Caller, thread_id: UUID, given: Json) -> None:
    value = {"metadata": {}, **given}
    allowed = access.allowed(caller, "update", thread_id, value)
    with transaction.atomic():
        thread = access.lock(thread_id, allowed, brief=True)
        thread.metadata = {**thread.metadata, **(value["metadata"] or {})}
        if value.get("ttl"):
            thread.ttl_minutes, thread.ttl_strategy = _ttl(value["ttl"])
        snapshots.save(thread)


def copy(caller: Caller, source_id: UUID) -> Thread:
    """Make a thread with the source's checkpoints and none of its runs."""
    copy_id, value = uuid4(), {"metadata": Json()}
    allowed = access.allowed(caller, "read", source_id)
    access.allowed(caller, "create", copy_id, value)
    # The copy stays hidden while its graph reads its state, which must happen under no lock.
    with transaction.atomic():
        source = access.lock(source_id, allowed)
        # Its checkpoints are copied as they are stored, so it keeps the source's context.
        with encryption.under(encryption.known_context()):
            insert(copy_id, {**source.metadata, **(value.get("metadata") or {})})
        checkpoints.copy_thread(source_id, copy_id)
        hidden = access.lock(copy_id)
        hidden.config, hidden.run_config = source.state_config, None
        discard(hidden, _UNFINISHED_COPY_SECONDS)
        snapshots.save(hidden)
        at_rest = None if source.run_config else access.find(source_id, whole=True)
    if at_rest:
        summary = Summary.of_row(at_rest) if hidden.config else None
    else:
        summary = Summary.of(state.read(hidden, caller.user))
    with transaction.atomic():
        if not (made := access.try_lock(copy_id)):
            raise access.not_found(copy_id)
        made.discarded, made.expires_at = False, None
        ttl = {"ttl": source.ttl_minutes, "strategy": source.ttl_strategy}
        made.ttl_minutes, made.ttl_strategy = _ttl(ttl)
        if summary:
            snapshots.record(made, summary, hidden.config)
        if at_rest:
            made.asked = at_rest.asked
        if source.status == ThreadStatus.ERROR:
            made.resting_status, made.error = ThreadStatus.ERROR, source.error
        snapshots.save(made)
    return access.find(copy_id, whole=True)


def delete(caller: Caller, thread_id: UUID) -> None:
    allowed = access.allowed(caller, "delete", thread_id)
    with transaction.atomic(), encryption.without_keys():
        delete_locked([access.lock(thread_id, allowed).pk], caller)


@encryption.without_keys()
def delete_locked(thread_ids: Sequence[UUID], caller: Caller = UNRESTRICTED) -> None:
    """Remove threads that this transaction has locked, with all that belongs to them."""
    # Runs go first: that waits for their checkpoint writes in flight, and refuses later ones.
    signals.deleting.send(Thread, thread_ids=thread_ids, caller=caller)
    checkpoints.delete_threads(thread_ids)
    ValuePage.objects.filter(thread__in=thread_ids).delete()
    Thread.with_discarded.filter(pk__in=thread_ids).delete()

    def forget_events() -> None:
        for thread_id in thread_ids:
            writer.forget(thread_id)

    transaction.on_commit(forget_events)


def prune(caller: Caller, thread_ids: list[UUID], strategy: str) -> int:
    """Delete threads or their history, all or none.

    Unknown ids are skipped, and one that the caller may not touch is 404.
    """
    value = {"thread_ids": thread_ids, "strategy": strategy}
    allowed = caller.authorize("threads", "delete", value)
    named = Thread.objects.filter(pk__in=thread_ids).order_by("pk")
    with transaction.atomic():
        found = list(named.select_for_update(no_key=True).only("unfinished_runs"))
        if allowed and named.filter(allowed).count() != len(set(thread_ids)):
            raise NotFound("One or more of the threads were not found.")
        if strategy == TtlStrategy.DELETE:
            delete_locked([thread.pk for thread in found], caller)
        else:
            for thread in found:
                keep_latest(thread)
    return len(found)


def keep_latest(thread: Thread) -> None:
    """Drop a locked thread's history, and keep its latest state whole."""
    checkpoints.require("prune")
    if thread.unfinished_runs:
        raise Conflict(f"Thread {thread.pk} has an unfinished run, which needs its checkpoints.")
    checkpoints.keep_latest(thread.pk)


def discard(thread: Thread, keep_for_seconds: float) -> None:
    """Hide a locked thread, for the sweep to delete later."""
    thread.discarded, thread.ttl_strategy = True, TtlStrategy.DELETE
    thread.expires_at = thread.now + timedelta(seconds=keep_for_seconds)


def _ttl(given: Json | None) -> tuple[float | None, str | None]:
    defaults, given = config.ttl(), given or {}
    minutes = defaults.default_ttl if given.get("ttl") is None else given["ttl"]
    return (
        (None, None) if minutes is None else (minutes, given.get("strategy") or defaults.strategy)
    )


def _existing(caller: Caller, thread_id: UUID, allowed: Q, if_exists: str) -> Thread:
    if if_exists == "do_nothing":
        try:
            return access.find(
                thread_id, allowed & access.allowed(caller, "read", thread_id), whole=True
            )
        except NotFound:
            pass
    raise Conflict(f"Thread {thread_id} already exists.")


def _edit(given: Json) -> StateUpdate:
    written = to_command(given["command"]) if given.get("command") else given.get("values")
    return StateUpdate(written, given["as_node"])  # type: ignore[arg-type]
