"""Creating, changing, copying and removing threads."""

from collections.abc import Sequence
from datetime import timedelta
from uuid import UUID, uuid4

from django.db import transaction
from django.db.models import Q
from langgraph.types import StateUpdate

from agentserver.core import db
from agentserver.core.auth import UNRESTRICTED, Caller
from agentserver.core.changes import Changes, atomic_changes
from agentserver.core.encoding import Json, dumps
from agentserver.core.errors import Conflict, Invalid, NotFound
from agentserver.core.events import writer
from threads import access, config, signals, snapshots, state
from threads.checkpoints import api as checkpoints
from threads.commands import to_command
from threads.derived import is_derived
from threads.models import Thread, ThreadStatus, TtlStrategy, ValuePage
from threads.snapshots import Summary

_INSERT = """
    INSERT INTO threads_thread (
        thread_id, created_at, updated_at, state_updated_at, metadata, status, resting_status,
        paged_lists, interrupts, config, unfinished_runs, log_epoch, log_number,
        ttl_minutes, ttl_strategy, expires_at, discarded
    ) VALUES (
        %(id)s, now(), now(), now(), %(metadata)s::jsonb, 'idle', 'idle',
        '{}', '{}', '{}', 0, 0, 0,
        %(minutes)s::float8, %(strategy)s, now() + %(minutes)s::float8 * interval '1 minute', false
    )
    ON CONFLICT DO NOTHING RETURNING true
"""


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
    minutes, strategy = _ttl(ttl)
    row = {"id": thread_id, "metadata": dumps(metadata).decode()}
    added = bool(db.execute(_INSERT, {**row, "minutes": minutes, "strategy": strategy}))
    if added and chosen:
        checkpoints.start_afresh(thread_id)
    return added


def create(caller: Caller, given: Json) -> Thread:
    thread_id = given.get("thread_id") or uuid4()
    value = {"metadata": {}, **given}
    allowed = access.allowed(caller, "create", thread_id, value)
    with atomic_changes() as changes:
        if not insert(
            thread_id, value["metadata"] or {}, value.get("ttl"), chosen="thread_id" in given
        ):
            return _existing(caller, thread_id, allowed, given["if_exists"])
        if supersteps := [
            list(map(_edit, step["updates"])) for step in given.get("supersteps", [])
        ]:
            state.apply(changes, access.lock(thread_id), caller.user, supersteps)
            changes.flush()
        return access.find(thread_id, whole=True)


def update(caller: Caller, thread_id: UUID, given: Json) -> None:
    value = {"metadata": {}, **given}
    allowed = access.allowed(caller, "update", thread_id, value)
    with atomic_changes() as changes:
        thread = access.lock(thread_id, allowed, brief=True)
        changes.update(thread, metadata={**thread.metadata, **(value["metadata"] or {})})
        if value.get("ttl"):
            minutes, strategy = _ttl(value["ttl"])
            changes.update(thread, ttl_minutes=minutes, ttl_strategy=strategy)
        snapshots.touch(changes, thread)


def copy(caller: Caller, source_id: UUID) -> Thread:
    """The copy has the source's checkpoints and none of its runs."""
    copy_id, value = uuid4(), {"metadata": Json()}
    allowed = access.allowed(caller, "read", source_id)
    access.allowed(caller, "create", copy_id, value)
    with atomic_changes() as changes:
        source = access.lock(source_id, allowed)
        ttl = {"ttl": source.ttl_minutes, "strategy": source.ttl_strategy}
        insert(copy_id, {**source.metadata, **(value.get("metadata") or {})}, ttl)
        checkpoints.copy_thread(source_id, copy_id)
        _copy_state(changes, source, access.lock(copy_id), caller)
    return access.find(copy_id, whole=True)


def delete(caller: Caller, thread_id: UUID) -> None:
    allowed = access.allowed(caller, "delete", thread_id)
    with transaction.atomic():
        delete_locked([access.lock(thread_id, allowed).pk], caller)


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


@transaction.atomic
def prune(caller: Caller, thread_ids: list[UUID], strategy: str) -> int:
    """All or nothing. Unknown ids are skipped; one that the caller may not touch is 404."""
    value = {"thread_ids": thread_ids, "strategy": strategy}
    allowed = caller.authorize("threads", "delete", value)
    named = Thread.objects.filter(pk__in=thread_ids).order_by("pk")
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


def discard(changes: Changes, thread: Thread, keep_for_seconds: float) -> None:
    expires_at = thread.now + timedelta(seconds=keep_for_seconds)
    changes.update(thread, discarded=True, expires_at=expires_at, ttl_strategy=TtlStrategy.DELETE)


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


def _copy_state(changes: Changes, source: Thread, target: Thread, caller: Caller) -> None:
    if source.state_config:
        target.config = source.state_config
        snapshots.record(
            changes, target, Summary.of(state.read(target, caller.user)), target.config
        )
    if source.status == ThreadStatus.ERROR:
        changes.update(target, resting_status=ThreadStatus.ERROR, error=source.error)
    snapshots.touch(changes, target)
