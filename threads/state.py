"""Reading and editing a thread's state through the graph that wrote it last."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any
from uuid import UUID

from django.db import transaction
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import StateSnapshot, StateUpdate

from agentserver import compat, db, graphs
from agentserver.api.errors import BadRequest, Conflict, NotFound, graph_errors_as_400
from agentserver.api.longlists import Part
from agentserver.auth.callers import Caller, User
from agentserver.background import eventloop
from agentserver.compat import AccessContext
from agentserver.db import DATABASE_FAULTS
from agentserver.encoding import Json, dumps
from agentserver.events import writer
from agentserver.events.entries import Entry
from agentserver.graphs import Graph, runconfig, stored
from agentserver.runtime import backends
from threads import access, clock, log, snapshots, values
from threads.checkpoints import api as checkpoints
from threads.models import Thread, ThreadStatus
from threads.snapshots import Summary

Show = Callable[[StateSnapshot], Any]

_STATES_AT_ONCE = 10


def read(
    thread: Thread, user: User | None, checkpoint: Json | None = None, *, subgraphs: bool = False
) -> StateSnapshot:
    return eventloop.call(aread(thread, user, checkpoint, subgraphs=subgraphs))


async def aread(
    thread: Thread, user: User | None, checkpoint: Json | None = None, *, subgraphs: bool = False
) -> StateSnapshot:
    if not graphs.exists(thread.graph_id):
        return await _without_graph(thread, checkpoint)
    with graph_errors_as_400():
        found = await fetch(thread.pk, _config(thread), user, checkpoint, subgraphs=subgraphs)
        if not checkpoint and (thread.asked or {}).keys() - {each.id for each in found.interrupts}:
            found = await stored.with_jumps(backends.checkpointer(), found)
        if thread.resting_status == ThreadStatus.INTERRUPTED and not (found.tasks or checkpoint):
            # The graph may have lost the node at which the thread waits.
            as_stored = await _without_graph(thread, None)
            return as_stored._replace(values=found.values) if as_stored.next else found
        return found


async def summarize(thread_id: UUID, config: Json, user: User | None, saver: Any = None) -> Summary:
    """The state that a run left when it did not get to its end."""
    async with _opened(thread_id, config, user, "threads.read", saver) as (graph, head):
        snapshot = await snapshot_of(graph, head)
        if not (base := await graph.checkpointer.aget_tuple(head)):
            return Summary.of(snapshot)
        if stored.missing_nodes(graph, [base]):
            as_stored = await stored.snapshot(graph.checkpointer, base)
            snapshot = as_stored._replace(values=snapshot.values)
        elif compat.jump_targets(base.pending_writes):
            snapshot = await stored.with_jumps(graph.checkpointer, snapshot)
        summary = Summary.of(snapshot)
        if not summary.interrupts:
            return summary
        passed = stored.answered_in_subgraphs(await stored.since(graph.checkpointer, base))
    left = {
        task_id: [each for each in of_task if each.id not in passed]
        for task_id, of_task in summary.interrupts.items()
    }
    return replace(summary, interrupts={task_id: rest for task_id, rest in left.items() if rest})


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
        if not (found := await graph.checkpointer.aget_tuple(config)):
            raise
    return await graph.state(_at(config, found.config["configurable"]), subgraphs=subgraphs)


async def nodes(
    thread_id: UUID, config: Json, user: User | None, saver: Any = None
) -> tuple[list[str], list[str]]:
    """The nodes of this config's graph, and those that the thread waits at and it lacks."""
    async with _opened(thread_id, config, user, "threads.read", saver) as (graph, head):
        base = await graph.checkpointer.aget_tuple(head)
        recent = await stored.since(graph.checkpointer, base) if base else None
        return list(graph.outline.nodes), stored.missing_nodes(graph, recent) if recent else []


def private_keys(thread_id: UUID, config: Json, user: User | None) -> list[str]:
    """The keys that the output schema of this config's graph leaves out."""

    async def ask() -> list[str]:
        async with _opened(thread_id, config, user, "threads.read") as (graph, _):
            return graph.outline.private_keys

    with graph_errors_as_400():
        return eventloop.call(ask())


def history(
    thread: Thread, user: User | None, show: Show = lambda snapshot: snapshot, **options: Any
) -> list[Any]:
    """Past states, newest first. Only what `show` makes of each is kept."""

    async def collect() -> list[Any]:
        pages = history_pages(thread, user, show, **options)
        return [each async for page in pages for each in page.items]

    return eventloop.call(collect())


async def history_pages(
    thread: Thread,
    user: User | None,
    show: Show,
    *,
    limit: int,
    checkpoint: Json | None = None,
    before: str | None = None,
    metadata: Json | None = None,
) -> AsyncGenerator[Part, None]:
    """Past states, a few at a time, since each one holds the whole conversation."""
    with graph_errors_as_400():
        async with _history_reader(thread, user, checkpoint) as read:
            while limit:
                wanted = min(limit, _STATES_AT_ONCE)
                found = await read(limit=wanted, before=before, metadata=metadata)
                limit = limit - wanted if len(found) >= wanted else 0
                before = found[-1].config["configurable"]["checkpoint_id"] if limit else None
                found = [show(snapshot) for snapshot in found]
                yield Part(found, is_last=not limit)
                del found


@asynccontextmanager
async def _history_reader(
    thread: Thread, user: User | None, checkpoint: Json | None
) -> AsyncIterator[Callable[..., Awaitable[list[Any]]]]:
    async def without_graph(limit: int, before: str | None, metadata: Json | None) -> list[Any]:
        cursor: Any = before and {"configurable": {"checkpoint_id": before}}
        saver, start = backends.checkpointer(), _at(_head(thread.pk), checkpoint)
        listed = saver.alist(start, filter=metadata, before=cursor, limit=limit)
        return [await _as_state(thread, each) async for each in listed]

    if not graphs.exists(thread.graph_id):
        yield without_graph
        return
    async with _opened(thread.pk, _config(thread), user, "threads.read") as (graph, head):
        yield partial(graph.history, _at(head, checkpoint))


@dataclass(frozen=True)
class Edit:
    """A change of state that the graph has worked out, and that is not stored yet."""

    writes: checkpoints.DraftSaver
    address: Json
    snapshot: StateSnapshot
    config: Json
    still_asked: Json
    """The interrupts that were waiting, and that the edited state would raise again."""

    def store(self, thread: Thread) -> None:
        """Store the edit on the locked thread, whose row commits together with the checkpoints."""
        with graph_errors_as_400():
            self.writes.commit()
        summary = Summary.of(self.snapshot)
        summary = replace(summary, interrupts=summary.interrupts or self.still_asked)
        snapshots.record(thread, summary, self.config)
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
            # Each attempt at a run, and each edit, begins an epoch. Trimming moves the due time.
            marks = attrgetter("created_at", "log_epoch", "history_due_at")
            if marks(thread) != marks(seen):
                raise access.ThreadChanged
            if (checkpoint or {}).get("checkpoint_id") and not edit.writes.has_its_parents():
                raise access.ThreadChanged  # A prune leaves no mark.
            edit.store(thread)
        return edit.address

    address = attempt()
    wait_until_announced(thread_id)
    return address


def wait_until_announced(thread_id: UUID) -> None:
    """Wait for a committed edit's event, so that the next run's events come after it."""
    db.release_connection()
    writer.flush(thread_id).result()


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
    forks = (checkpoint or {}).get("checkpoint_id") not in (None, thread.checkpoint_id)
    is_waiting = thread.waiting_since and not forks and thread.interrupts

    async def edit() -> Edit:
        await clock.wait_until_after(thread.checkpoint_id)
        async with _opened(thread.pk, config, user, "threads.update", writes) as (graph, head):
            start = _at(head, checkpoint)
            if (checkpoint or {}).get("checkpoint_id") and not await _exists(graph, start):
                raise NotFound(f"Checkpoint {start['configurable']['checkpoint_id']} not found.")
            before = await snapshot_of(graph, head) if is_waiting else None
            address = snapshots.address(await graph.update_state(start, supersteps))
            after = await graph.state(head)
            still_asked = _still_asked(thread, before, after) if before else {}
            return Edit(writes, address or {}, after, config, still_asked)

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


async def _without_graph(thread: Thread, checkpoint: Json | None) -> StateSnapshot:
    """Read a state from its checkpoint alone, so that it outlives the graph that wrote it."""
    found = await backends.checkpointer().aget_tuple(_at(_head(thread.pk), checkpoint))
    return await _as_state(thread, found) if found else snapshots.empty(thread.pk)


async def _as_state(thread: Thread, found: CheckpointTuple) -> StateSnapshot:
    snapshot = await stored.snapshot(backends.checkpointer(), found)
    if found.checkpoint["id"] != thread.checkpoint_id:
        return snapshot
    # The row has the values as the graph's reducers made them.
    row = await db.run(access.find, thread.pk, whole=True, discarded=True)
    is_same = row.checkpoint_id == thread.checkpoint_id
    return snapshot._replace(values=values.whole(row)) if is_same else snapshot


def _still_asked(thread: Thread, before: StateSnapshot, after: StateSnapshot) -> Json:
    """The thread's interrupts whose nodes are still next after an edit, by their new tasks."""
    kept, free = {}, list(after.tasks)
    for old in (task for task in before.tasks if task.id in thread.interrupts):
        if new := next((task for task in free if task.name == old.name), None):
            free.remove(new)
            kept[new.id] = thread.interrupts[old.id]
    return kept


def _head(thread_id: UUID) -> Any:
    return {"configurable": {"thread_id": str(thread_id), "checkpoint_ns": ""}}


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
