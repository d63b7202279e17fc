"""LangGraph's state snapshots, as clients see them and as the thread's row sums them up."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from langgraph.types import PregelTask, StateSnapshot

from agentserver.db import prepared
from agentserver.encoding import Json
from threads import questions, retention, values
from threads.models import Thread, ThreadStatus
from threads.pages import Encoded
from threads.questions import Asking

STATE_FIELDS = (
    *("values", "next", "tasks", "interrupts", "metadata", "created_at"),
    *("checkpoint", "parent_checkpoint", "checkpoint_id", "parent_checkpoint_id"),
)
_ADDRESS_KEYS = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")


@dataclass(frozen=True)
class Summary:
    values: Any
    encoded: Encoded
    checkpoint_id: str | None
    interrupts: Json
    has_next: bool
    is_edit: bool = field(default=False, kw_only=True)

    @classmethod
    def of(cls, snapshot: StateSnapshot) -> "Summary":
        # Older LangGraph still lists the interrupt of a task that has been answered and is done.
        waiting = [task for task in snapshot.tasks if task.interrupts and not task.result]
        interrupts = {task.id: task.interrupts for task in waiting}
        checkpoint_id = snapshot.config["configurable"].get("checkpoint_id")
        encoded = Encoded(snapshot.values)
        # `next` alone leaves out a task whose result is stored but in no checkpoint yet.
        has_next = bool(snapshot.tasks or snapshot.next)
        is_edit = (snapshot.metadata or {}).get("source") == "update"
        return cls(snapshot.values, encoded, checkpoint_id, interrupts, has_next, is_edit=is_edit)

    @classmethod
    def of_row(cls, thread: Thread) -> "Summary":
        """What the row of a thread that was loaded with its values says."""
        held, has_next = values.whole(thread), thread.resting_status == ThreadStatus.INTERRUPTED
        return cls(held, Encoded(held), thread.checkpoint_id, thread.interrupts, has_next)

    @classmethod
    def at_end(cls, final: Any, checkpoint_id: str) -> "Summary":
        return cls(final, Encoded(final), checkpoint_id, {}, has_next=False)


def record(
    thread: Thread, summary: Summary, config: Json, raised: Mapping[str, Asking] | None = None
) -> None:
    """Set a new state on the locked thread. `config` is that of whatever wrote the state."""
    if summary.checkpoint_id:
        values.store(thread, summary.encoded)
        retention.note_new_state(thread)
    waiting = summary.has_next or summary.interrupts
    # An edit hides the questions from the graph, so a run that got nowhere leaves them as they are.
    still_edited = summary.is_edit and summary.checkpoint_id == thread.checkpoint_id
    if summary.interrupts or not still_edited:
        questions.record(thread, summary.interrupts, raised or {})
    thread.checkpoint_id, thread.config = summary.checkpoint_id, config
    thread.resting_status = ThreadStatus.INTERRUPTED if waiting else ThreadStatus.IDLE
    thread.state_updated_at = thread.now


def save(thread: Thread) -> None:
    """Store the locked thread's changes."""
    touch(thread)
    prepared.update(thread)


def touch(thread: Thread) -> None:
    """Set what follows from any change. That is activity, which restarts its time to live."""
    thread.updated_at = thread.now
    thread.status = ThreadStatus.BUSY if thread.unfinished_runs else thread.resting_status
    if thread.ttl_minutes is not None and not thread.discarded:
        thread.expires_at = thread.now + timedelta(minutes=thread.ttl_minutes)


def empty(thread_id: object) -> StateSnapshot:
    config: Any = {"configurable": {"thread_id": str(thread_id), "checkpoint_ns": ""}}
    return StateSnapshot({}, (), config, None, None, None, (), ())


def shown(snapshot: StateSnapshot) -> Json:
    checkpoint, parent = address(snapshot.config), address(snapshot.parent_config)
    assert checkpoint is not None
    origin = {"thread_id": checkpoint["thread_id"]} if snapshot.metadata else {}
    return {
        "values": snapshot.values,
        "next": snapshot.next,
        "tasks": [_task(task) for task in snapshot.tasks],
        "interrupts": snapshot.interrupts,
        "metadata": {**(snapshot.metadata or {}), **origin},
        "created_at": snapshot.created_at,
        "checkpoint": checkpoint,
        "parent_checkpoint": parent,
        "checkpoint_id": checkpoint["checkpoint_id"],
        "parent_checkpoint_id": parent and parent["checkpoint_id"],
    }


def narrowed(state: Json, select: list[str] | None) -> Json:
    """Only the named fields. `values.<key>` names one key of the values."""
    if not select:
        return state
    chosen = {name: state[name] for name in select if name in state}
    keys = [name.removeprefix("values.") for name in select if name not in state]
    if keys and "values" not in chosen:
        held = state["values"] if isinstance(state["values"], dict) else {}
        chosen["values"] = {key: held[key] for key in keys if key in held}
    return chosen


def address(config: Mapping[str, Any] | None) -> Json | None:
    if not config:
        return None
    configurable = config["configurable"]
    given = {key: configurable[key] for key in _ADDRESS_KEYS if configurable.get(key)}
    return {"checkpoint_ns": "", "checkpoint_id": None, **given}


def _task(task: PregelTask) -> Json:
    inner = task.state
    return {
        "id": task.id,
        "name": task.name,
        "path": task.path,
        "error": repr(task.error) if isinstance(task.error, BaseException) else task.error,
        "interrupts": task.interrupts,
        "checkpoint": None if isinstance(inner, StateSnapshot) else address(inner),
        "state": shown(inner) if isinstance(inner, StateSnapshot) else None,
        "result": task.result,
    }
