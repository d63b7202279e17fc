"""Reading and editing a thread's state through the graph that wrote it last."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db import transaction
from langgraph.types import StateSnapshot, StateUpdate

from agentserver import db, graphs
from agentserver.api.errors import BadRequest, Conflict, NotFound, graph_errors_as_400
from agentserver.auth.callers import Caller, User
from agentserver.background import eventloop
from agentserver.compat import AccessContext
from agentserver.db import DATABASE_FAULTS
from agentserver.encoding import Json, dumps
from agentserver.events import writer
from agentserver.events.entries import Entry
from agentserver.graphs import Graph, runconfig
from threads import access, clock, log, snapshots
from threads.checkpoints import api as checkpoints
from threads.models import Thread
from threads.snapshots import Summary


def read(
    thread: Thread, user: User | None, checkpoint: Json | None = None, *, subgraphs: bool = False
) -> StateSnapshot:
    return eventloop.call(aread(thread, user, checkpoint, subgraphs=subgraphs))


async def aread(
    thread: Thread, user: User | None, checkpoint: Json | None = None, *, subgraphs: bool = False
) -> StateSnapshot:
    if not _has_graph(thread):
        return snapshots.empty(thread.pk)
    with graph_errors_as_400():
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


async def snapshot_of(graph: Graph, config: Any, *, subgraphs: bool = False) -> StateSnapshot:
    """Read a state.

    If a reducer refused a write, the stored checkpoint is shown without its unfinished step.
    """
    try:
        return await graph.state(config, subgraphs=subgraphs)
    except DATABASE_FAULTS:
        raise
    except Exception:
        if not (stored := await graph.checkpointer.aget_tuple(config)):
            raise
    return await graph.state(_at(config, stored.config["configurable"]), subgraphs=subgraphs)


def private_keys(thread_id: UUID, config: Json, user: User | None) -> list[str]:
    """The keys that the output schema of this config's graph leaves out."""

    async def ask() -> list[str]:
        async with _opened(thread_id, config, user, "threads.read") as (graph, _):
            return graph.outline.private_keys

    with graph_errors_as_400():
        return eventloop.call(ask())


def history(thread: Thread, user: User | None, **options: Any) -> list[StateSnapshot]:
    return eventloop.call(ahistory(thread, user, **options))


async def ahistory(
    thread: Thread,
    user: User | None,
    *,
    limit: int,
    checkpoint: Json | None = None,
    before: str | None = None,
    metadata: Json | None = None,
) -> list[StateSnapshot]:
    if not _has_graph(thread):
        return []
    with graph_errors_as_400():
        async with _opened(thread.pk, _config(thread), user, "threads.read") as (graph, head):
            start = _at(head, checkpoint)
            return await graph.history(start, limit=limit, before=before, metadata=metadata)


@dataclass(frozen=True)
class Edit:
    """A change of state that the graph has worked out, and that is not stored yet."""

    writes: checkpoints.DraftSaver
    address: Json
    snapshot: StateSnapshot
    config: Json

    def store(self, thread: Thread) -> None:
        """Store the edit on the locked thread, whose row commits together with the checkpoints."""
        with graph_errors_as_400():
            self.writes.commit()
        snapshots.record(thread, Summary.of(self.snapshot), self.config)
        _announce(thread, self.snapshot)
        snapshots.save(thread)


def update(caller: Caller, thread_id: UUID, given: StateUpdate, checkpoint: Json | None) -> Json:
    """Write a checkpoint as if a node had, and give its address."""
    allowed = access.allowed(caller, "update", thread_id)

    @access.retry_if_changed
    def attempt() -> Json:
        seen = _if_at_rest(access.find(thread_id, allowed))
        edit = prepare_edit(seen, caller.user, [[given]], checkpoint)
        with transaction.atomic():
            thread = _if_at_rest(access.lock(thread_id, allowed))
            # Each attempt at a run, and each edit, begins an epoch.
            if (thread.created_at, thread.log_epoch) != (seen.created_at, seen.log_epoch):
                raise access.ThreadChanged
            edit.store(thread)
        return edit.address

    address = attempt()
    db.release_connection()
    writer.flush().result()  # So that the next run's events come after this edit's.
    return address


def prepare_edit(
    thread: Thread,
    user: User | None,
    supersteps: list[list[StateUpdate]],
    checkpoint: Json | None = None,
) -> Edit:
    """Run the graph's reducers and edges for an edit. The thread need not be stored yet."""
    if not graphs.exists(thread.graph_id):
        raise BadRequest(
            "The thread has no graph to update its state with. "
            "Run it once, or set graph_id in its metadata."
        )
    config, writes = _config(thread), checkpoints.draft(fresh=thread.created_at is None)

    async def edit() -> Edit:
        await clock.wait_until_after(thread.checkpoint_id)
        async with _opened(thread.pk, config, user, "threads.update", writes) as (graph, head):
            start = _at(head, checkpoint)
            if (checkpoint or {}).get("checkpoint_id") and not await _exists(graph, start):
                raise NotFound(f"Checkpoint {start['configurable']['checkpoint_id']} not found.")
            address = snapshots.address(await graph.update_state(start, supersteps))
            return Edit(writes, address or {}, await graph.state(head), config)

    with graph_errors_as_400():
        return eventloop.call(edit())


def _if_at_rest(thread: Thread) -> Thread:
    if thread.unfinished_runs:
        raise Conflict("The thread has an unfinished run. Wait for it or cancel it first.")
    return thread


def _announce(thread: Thread, snapshot: StateSnapshot) -> None:
    data = dumps({"thread_id": thread.pk, "state": snapshots.shown(snapshot)})
    entry = Entry(
        str(thread.pk), "", thread.log_tail, log.next_epoch(thread), [b"state_update", data]
    )
    closing = thread.log_closing
    thread.log_epoch, thread.log_number, thread.log_closing = entry.epoch, 1, None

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
    thread_id: UUID, stored: Json, user: User | None, purpose: AccessContext, saver: Any = None
) -> AsyncIterator[tuple[Graph, Any]]:
    configurable = {
        **{
            k: v for k, v in stored["configurable"].items() if k not in runconfig.REMOTE_RESUME_KEYS
        },
        **runconfig.user_values(user),
        "thread_id": str(thread_id),
        "checkpoint_ns": "",
    }
    config: Any = {"configurable": configurable, "tags": stored.get("tags", [])}
    async with graphs.opened(
        configurable["graph_id"], config, purpose, user=user, checkpointer=saver
    ) as graph:
        yield graph, config


def _at(config: Any, checkpoint: Json | None) -> Any:
    return {"configurable": {**config["configurable"], **(checkpoint or {})}}


async def _exists(graph: Graph, config: Any) -> bool:
    return await graph.checkpointer.aget_tuple(config) is not None
