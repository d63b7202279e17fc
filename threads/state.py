"""Reading and editing a thread's state through the graph that wrote it last."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from uuid import UUID

from django.db import transaction
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot, StateUpdate

from agentserver.core import bridge, compat, graphs, outside_nodes, runconfig
from agentserver.core.auth import Caller, User
from agentserver.core.changes import Changes, atomic_changes
from agentserver.core.compat import AccessContext
from agentserver.core.encoding import Json, dumps
from agentserver.core.errors import (
    DATABASE_FAULTS,
    BadRequest,
    Conflict,
    NotFound,
    blaming_the_graph,
)
from agentserver.core.events import writer
from agentserver.core.events.entries import Entry
from threads import access, clock, log, snapshots
from threads.models import Thread
from threads.snapshots import Summary


def read(
    thread: Thread, user: User | None, checkpoint: Json | None = None, *, subgraphs: bool = False
) -> StateSnapshot:
    return bridge.call(aread(thread, user, checkpoint, subgraphs=subgraphs))


async def aread(
    thread: Thread, user: User | None, checkpoint: Json | None = None, *, subgraphs: bool = False
) -> StateSnapshot:
    if not _has_graph(thread):
        return snapshots.empty(thread.pk)
    with blaming_the_graph():
        return await fetch(thread.pk, _config(thread), user, checkpoint, subgraphs=subgraphs)


async def fetch(
    thread_id: UUID,
    config: Json,
    user: User | None,
    checkpoint: Json | None = None,
    *,
    subgraphs: bool = False,
) -> StateSnapshot:
    async with _opened(thread_id, config, user, "threads.read") as (graph, head):
        return await snapshot_of(graph, _at(head, checkpoint), subgraphs=subgraphs)


async def snapshot_of(graph: Any, config: Any, *, subgraphs: bool = False) -> StateSnapshot:
    """If a reducer refused a write, the stored checkpoint is shown without its unfinished step."""
    try:
        return await graph.aget_state(config, subgraphs=subgraphs)
    except DATABASE_FAULTS:
        raise
    except Exception:
        if not (stored := await graph.checkpointer.aget_tuple(config)):
            raise
    return await graph.aget_state(_at(config, stored.config["configurable"]), subgraphs=subgraphs)


def private_keys(thread_id: UUID, config: Json, user: User | None) -> list[str]:
    """The keys that the output schema of this config's graph leaves out."""

    async def ask() -> list[str]:
        async with _opened(thread_id, config, user, "threads.read") as (graph, _):
            return graphs.private_keys(graph)

    with blaming_the_graph():
        return bridge.call(ask())


def history(thread: Thread, user: User | None, **options: Any) -> list[StateSnapshot]:
    return bridge.call(ahistory(thread, user, **options))


async def ahistory(
    thread: Thread,
    user: User | None,
    *,
    limit: int,
    checkpoint: Json | None = None,
    before: str | None = None,
    metadata: Json | None = None,
) -> list[StateSnapshot]:
    cursor: Any = {"configurable": {"checkpoint_id": before}} if before else None

    if not _has_graph(thread):
        return []
    with blaming_the_graph():
        async with _opened(thread.pk, _config(thread), user, "threads.read") as (graph, head):
            found = graph.aget_state_history(
                _at(head, checkpoint), filter=metadata, before=cursor, limit=limit
            )
            return [snapshot async for snapshot in found]


def update(caller: Caller, thread_id: UUID, edit: StateUpdate, checkpoint: Json | None) -> Json:
    """Write a checkpoint as if a node had, and give its address."""
    allowed = access.allowed(caller, "update", thread_id)
    with atomic_changes() as changes:
        thread = access.lock(thread_id, allowed)
        if thread.unfinished_runs:
            raise Conflict("The thread has an unfinished run. Wait for it or cancel it first.")
        written = apply(changes, thread, caller.user, [[edit]], checkpoint)
    writer.flush().result()  # So that the next run's events come after this edit's.
    return written


def apply(
    changes: Changes,
    thread: Thread,
    user: User | None,
    supersteps: list[list[StateUpdate]],
    checkpoint: Json | None = None,
) -> Json:
    """Edit a locked thread. The checkpoints commit together with the thread's row."""
    if not graphs.exists(thread.graph_id):
        raise BadRequest(
            "The thread has no graph to update its state with. "
            "Run it once, or set graph_id in its metadata."
        )
    config = _config(thread)

    async def edit() -> tuple[Any, StateSnapshot]:
        await clock.wait_until_after(thread.checkpoint_id)
        async with _opened(thread.pk, config, user, "threads.update") as (graph, head):
            start = _at(head, checkpoint)
            if (checkpoint or {}).get("checkpoint_id") and not await _exists(graph, start):
                raise NotFound(f"Checkpoint {start['configurable']['checkpoint_id']} not found.")
            start["configurable"][compat.RUNTIME] = _runtime_for_edges(graph, head["configurable"])
            return await graph.abulk_update_state(start, supersteps), await graph.aget_state(head)

    with blaming_the_graph():
        written, snapshot = bridge.call(edit())
    snapshots.record(changes, thread, Summary.of(snapshot), config)
    snapshots.touch(changes, thread)
    _announce(changes, thread, snapshot)
    return snapshots.address(written) or {}


def _runtime_for_edges(graph: Pregel, configurable: Json) -> Any:
    """A runtime for the conditional edges that an edit runs, to which LangGraph gives none."""
    try:
        context = graphs.context_for(graph, runconfig.own_values(configurable))
    except (TypeError, ValueError):
        context = None  # Most edits need none, so one that does not fit must not stop them.
    return outside_nodes.runtime(configurable, context)


def _announce(changes: Changes, thread: Thread, snapshot: StateSnapshot) -> None:
    data = dumps({"thread_id": thread.pk, "state": snapshots.shown(snapshot)})
    entry = Entry(
        str(thread.pk), "", thread.log_tail, log.next_epoch(thread), [b"state_update", data]
    )
    closing = thread.log_closing
    changes.update(thread, log_epoch=entry.epoch, log_number=1, log_closing=None)

    def publish() -> None:
        log.supply_closing(thread.pk, closing)
        writer.append(entry)

    transaction.on_commit(publish)


def _has_graph(thread: Thread) -> bool:
    if thread.state_config:
        graphs.require(thread.state_config["configurable"]["graph_id"])
    return graphs.exists(thread.graph_id)


def _config(thread: Thread) -> Json:
    return thread.state_config or {"configurable": {"graph_id": thread.graph_id}}


@asynccontextmanager
async def _opened(
    thread_id: UUID, stored: Json, user: User | None, purpose: AccessContext
) -> AsyncIterator[tuple[Pregel, Any]]:
    configurable = {
        **{
            k: v for k, v in stored["configurable"].items() if k not in runconfig.REMOTE_RESUME_KEYS
        },
        **runconfig.user_values(user),
        "thread_id": str(thread_id),
        "checkpoint_ns": "",
    }
    config: Any = {"configurable": configurable, "tags": stored.get("tags", [])}
    async with graphs.opened(configurable["graph_id"], config, purpose, user=user) as graph:
        yield graph, config


def _at(config: Any, checkpoint: Json | None) -> Any:
    return {"configurable": {**config["configurable"], **(checkpoint or {})}}


async def _exists(graph: Any, config: Any) -> bool:
    return await graph.checkpointer.aget_tuple(config) is not None
