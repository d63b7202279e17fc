"""What stored checkpoints say by themselves, with no graph to interpret them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import aclosing
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME
from langgraph.graph.message import add_messages
from langgraph.types import Interrupt, PregelTask, StateSnapshot

from agentserver import compat
from agentserver.graphs.interface import Graph


def namespace(stored: CheckpointTuple) -> str:
    return stored.config["configurable"]["checkpoint_ns"]


def is_edit(stored: CheckpointTuple) -> bool:
    return stored.metadata.get("source") == "update"


def written(stored: CheckpointTuple, task_id: str, channel: str) -> Any:
    """What a task wrote to one of LangGraph's own channels, or None."""
    writes = stored.pending_writes or []
    return next((value for task, name, value in writes if (task, name) == (task_id, channel)), None)


def answers(stored: CheckpointTuple, task_id: str) -> list[Any]:
    """The answers that a task has been given, in the order of its interrupts."""
    return written(stored, task_id, RESUME) or []


def answer_count(checkpoints: list[CheckpointTuple]) -> int:
    """How many answers the tasks of these checkpoints have been given."""
    return sum(
        len(value)
        for each in checkpoints
        for task_id, channel, value in each.pending_writes or []
        if channel == RESUME and task_id != compat.COMMAND_TASK
    )


def has_output(stored: CheckpointTuple, task_id: str) -> bool:
    writes = stored.pending_writes or []
    return any(task == task_id and channel not in WRITES_IDX_MAP for task, channel, _ in writes)


def raised(stored: CheckpointTuple) -> Iterator[tuple[str, Interrupt]]:
    """Each task's last interrupts, answered or not, with the task's id."""
    for task_id, channel, value in stored.pending_writes or []:
        if channel == INTERRUPT:
            for interrupt in value if isinstance(value, Sequence) else [value]:
                yield task_id, interrupt


def interrupts(stored: CheckpointTuple) -> list[tuple[str, Interrupt]]:
    """The interrupts of the tasks that have not finished."""
    return [each for each in raised(stored) if not has_output(stored, each[0])]


async def newest(saver: Any, config: Any, limit: int) -> list[CheckpointTuple]:
    """The thread's newest checkpoints, of all namespaces."""
    thread = {"configurable": {"thread_id": config["configurable"]["thread_id"]}}
    async with aclosing(saver.alist(thread, limit=limit)) as listed:
        return [stored async for stored in listed]


async def since(saver: Any, base: CheckpointTuple) -> list[CheckpointTuple]:
    """All that was written after a checkpoint, newest first, and then the checkpoint itself."""
    limit, base_id = 2, base.checkpoint["id"]
    while True:
        found = await newest(saver, base.config, limit)
        if len(found) < limit or found[-1].checkpoint["id"] <= base_id:
            return [*(stored for stored in found if stored.checkpoint["id"] > base_id), base]
        limit *= 8


def heads(recent: list[CheckpointTuple]) -> list[CheckpointTuple]:
    """Where the root graph and each subgraph stand, given what `since` found."""
    return list(({namespace(each): each for each in reversed(recent)} | {"": recent[-1]}).values())


def answered_in_subgraphs(recent: list[CheckpointTuple]) -> set[str]:
    """The ids of interrupts that a subgraph has got past, though its parent still lists them."""
    passed, waiting = set[str](), set[str]()
    for head in filter(namespace, heads(recent)):
        if not is_edit(head):
            own = (stored for stored in recent if namespace(stored) == namespace(head))
            passed |= {interrupt.id for stored in own for _, interrupt in raised(stored)}
            waiting |= {interrupt.id for _, interrupt in interrupts(head)}
    return passed - waiting


def missing_nodes(graph: Graph, recent: list[CheckpointTuple]) -> list[str]:
    """The nodes that the thread would go on with, and that the graph no longer has.

    A subgraph counts only if it is a node itself: a function may call any of several.
    """
    missing = []
    for stored in heads(recent):
        path = [part.partition(":")[0] for part in namespace(stored).split("|") if part]
        if owner := _graph_at(graph, path):
            lacking = set(compat.scheduled_nodes(stored.checkpoint)) - set(owner.outline.nodes)
            missing += ["|".join([*path, node]) for node in sorted(lacking)]
    return missing


def _graph_at(graph: Graph, path: list[str]) -> Graph | None:
    for name in path:
        if name not in graph.outline.graph_nodes:
            return None
        if (inner := graph.subgraphs().get(name)) is None:
            return None
        graph = inner
    return graph


async def snapshot(saver: Any, stored: CheckpointTuple) -> StateSnapshot:
    """A checkpoint as a state, for a thread whose graph is gone or has lost its next node."""
    nodes, waiting = compat.scheduled_nodes(stored.checkpoint), interrupts(stored)
    tasks = [
        PregelTask(
            task_id,
            asking_node(stored, task_id, own[0].id) or next(iter(nodes), ""),
            (),
            interrupts=own,
        )
        for task_id in dict(waiting)
        if (own := tuple(interrupt for task, interrupt in waiting if task == task_id))
    ]
    return StateSnapshot(
        await values(saver, stored),
        tuple(nodes),
        stored.config,
        stored.metadata,
        stored.checkpoint["ts"],
        stored.parent_config,
        tuple(tasks),
        tuple(interrupt for _, interrupt in waiting),
    )


async def with_jumps(saver: Any, state: StateSnapshot) -> StateSnapshot:
    """Add the nodes that a command jumped to and that ask a question. LangGraph leaves them out."""
    found = state.created_at and await saver.aget_tuple(state.config)
    if not (found and (targets := sorted(compat.jump_targets(found.pending_writes)))):
        return state
    known, waiting = {task.id for task in state.tasks}, interrupts(found)
    added = [
        PregelTask(
            task_id, _node_of(found, task_id, own[0].id, targets) or targets[0], (), None, own
        )
        for task_id in dict(waiting)
        if task_id not in known and (own := tuple(each for at, each in waiting if at == task_id))
    ]
    return state._replace(
        next=(*state.next, *(task.name for task in added)),
        tasks=(*state.tasks, *added),
        interrupts=(*state.interrupts, *(each for task in added for each in task.interrupts)),
    )


def asking_node(stored: CheckpointTuple, task_id: str, interrupt_id: str) -> str | None:
    """The node that raised an interrupt itself, or None if it only passed one on."""
    return _node_of(stored, task_id, interrupt_id, compat.scheduled_nodes(stored.checkpoint))


def _node_of(
    stored: CheckpointTuple, task_id: str, interrupt_id: str, among: Iterable[str]
) -> str | None:
    answered = len(answers(stored, task_id))
    for node in among:
        task = "|".join(filter(None, [namespace(stored), f"{node}:{task_id}"]))
        if interrupt_id in compat.interrupt_ids(task, answered):
            return node
    return None


def state_writes(writes: list[tuple[str, Any]]) -> dict[str, Any]:
    """A task's writes to the state, without those to LangGraph's own channels."""
    internal = (*compat.INTERNAL_CHANNEL_PREFIXES, *WRITES_IDX_MAP)
    return {channel: value for channel, value in writes if not channel.startswith(internal)}


async def values(saver: Any, stored: CheckpointTuple) -> Any:
    """A checkpoint's state.

    A key that is stored as changes needs the graph's reducer. Only that of messages is known.
    """
    held = stored.checkpoint["channel_values"]
    for whole in compat.WHOLE_STATE_CHANNELS:
        if whole in held:
            return held[whole]
    state = {
        key: _unwrapped(value)
        for key, value in held.items()
        if not key.startswith(compat.INTERNAL_CHANNEL_PREFIXES)
    }
    if "messages" not in state and "messages" in compat.delta_channels(stored.metadata):
        found = await saver.aget_delta_channel_history(config=stored.config, channels=["messages"])
        state["messages"] = _unwrapped(found["messages"].get("seed")) or []
        for _, _, update in found["messages"]["writes"]:
            replaces, update = compat.unwrap_overwrite(update)
            state["messages"] = add_messages([] if replaces else state["messages"], update)
    return state


def _unwrapped(value: Any) -> Any:
    return value.value if isinstance(value, compat.DeltaSnapshot) else value
