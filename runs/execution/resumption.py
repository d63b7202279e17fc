"""What to send the graph, so that over all attempts a run's input is applied exactly once.

A checkpoint that carries the run's id shows that its input is in. A command is harder: it leaves
writes on the checkpoint before. So the first attempt notes how those stood, and a retry compares.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME
from langgraph.types import Command, StateSnapshot

from agentserver.core import db
from agentserver.core.encoding import Json
from agentserver.core.runconfig import REMOTE_RESUME_KEYS
from runs.models import Run, RunStatus
from threads import clock
from threads.checkpoints.api import LeaseLost

STRICT_RESUME = "__pregel_strict_resume"

_RESUME_MAP = "__pregel_resume_map"
_COMMAND_TASK = "00000000-0000-0000-0000-000000000000"
_INTERRUPT_ID = re.compile("[0-9a-f]{32}")
_ADDRESS = ("checkpoint_id", "checkpoint_ns", "checkpoint_map")


class CheckpointNotFound(Exception):
    pass


@dataclass(frozen=True)
class Start:
    input: Any
    config: Any


def at_head(config: Any) -> Any:
    return _without(config, *_ADDRESS, *REMOTE_RESUME_KEYS)


async def plan(run: Run, graph: Any, config: Any, given: Any) -> Start | None:
    """None if an earlier attempt already brought the run to a breakpoint."""
    head = at_head(config)
    if run.attempt > 1 and (stored := await graph.checkpointer.aget_tuple(head)):
        await clock.wait_until_after(stored.checkpoint["id"])
        if await _at_breakpoint(run, graph, await graph.aget_state(head, subgraphs=True)):
            return None
        if stored.metadata.get("run_id") == str(run.pk):
            return Start(None, head)
    if not (isinstance(given, Command) or _root_checkpoint_id(config)):
        return Start(given, config)
    base = await graph.checkpointer.aget_tuple(config if _root_checkpoint_id(config) else head)
    if base is None and (missing := _root_checkpoint_id(config)):
        raise CheckpointNotFound(f"The thread has no checkpoint {missing}.")
    if base is None or not isinstance(given, Command):
        return Start(given, config)
    if run.before_command is None:
        await _note(run, await _before_command(graph.checkpointer, base))
        return Start(_by_interrupt_id(given, run.before_command), config)
    return await _remainder(run.before_command, graph.checkpointer, base, given, config)


async def _before_command(saver: Any, base: CheckpointTuple) -> Json:
    """For each waiting interrupt, the tasks that show it, and how many answers each has had."""
    waiting: dict[str, list[Any]] = {id_: [] for _, id_ in _interrupts(base)}
    for stored in await _since(saver, base) if waiting else []:
        address = {key: stored.config["configurable"][key] for key in _ADDRESS[:2]}
        if stored.metadata.get("source") == "update" and not any(_interrupts(stored)):
            # An edit gave a paused subgraph new interrupt ids, which nothing has shown yet.
            return {"edits": _edits(base), "waiting": {}}
        for task_id, interrupt_id in _interrupts(stored):
            waiting.get(interrupt_id, []).append([address, task_id, _answers(stored, task_id)])
    return {"edits": _edits(base), "waiting": waiting}


async def _remainder(
    before: Json, saver: Any, base: CheckpointTuple, given: Command, config: Any
) -> Start:
    """The part of a command that earlier attempts did not store."""
    spent = await _spent(before, saver, base)
    command = _by_interrupt_id(given, before)
    resume = command.resume
    if spent:
        config = _without(config, STRICT_RESUME)
        if _is_map(resume):
            resume = {key: answer for key, answer in resume.items() if key not in spent}
        if _is_map(remote := config["configurable"].get(_RESUME_MAP)):
            config["configurable"][_RESUME_MAP] = {
                k: v for k, v in remote.items() if k not in spent
            }
    if _edits(base) == before["edits"]:
        return Start(Command(resume=resume, update=command.update, goto=command.goto), config)
    return Start(None if resume is None else Command(resume=resume), config)


async def _spent(before: Json, saver: Any, base: CheckpointTuple) -> set[str]:
    spent, thread_id = set(), base.config["configurable"]["thread_id"]
    for interrupt_id, places in before["waiting"].items():
        for address, task_id, answers in places:
            stored = await saver.aget_tuple({"configurable": {"thread_id": thread_id, **address}})
            if stored and (_answers(stored, task_id) > answers or _has_output(stored, task_id)):
                spent.add(interrupt_id)
    return spent


def _by_interrupt_id(command: Command, before: Any) -> Command:
    """A bare answer goes to whichever interrupt comes next; one with an id, to that one alone."""
    waiting = before["waiting"]
    if (
        command.resume is None
        or _is_map(command.resume)
        or len(waiting) != 1
        or not _is_map(waiting)
    ):
        return command
    resume = dict.fromkeys(waiting, command.resume)
    return Command(resume=resume, update=command.update, goto=command.goto)


async def _note(run: Run, before: Json) -> None:
    ours = Run.objects.filter(pk=run.pk, attempt=run.attempt, status=RunStatus.RUNNING)
    if not await db.run(db.patiently, ours.update, before_command=before):
        raise LeaseLost(run.pk)
    run.before_command = before


async def _since(saver: Any, base: CheckpointTuple) -> list[CheckpointTuple]:
    """The checkpoint, and the latest of each subgraph that has written since."""
    thread = {"configurable": {"thread_id": base.config["configurable"]["thread_id"]}}
    limit = 2
    while True:
        async with aclosing(saver.alist(thread, limit=limit)) as listed:
            found = [stored async for stored in listed]
        if len(found) < limit or found[-1].checkpoint["id"] <= base.checkpoint["id"]:
            break
        limit *= 8
    latest = {"": base}
    for stored in found:
        if stored.checkpoint["id"] > base.checkpoint["id"]:
            latest.setdefault(stored.config["configurable"]["checkpoint_ns"], stored)
    return list(latest.values())


async def _at_breakpoint(
    run: Run, graph: Any, snapshot: StateSnapshot, *, root: bool = True
) -> bool:
    """Continuing with no input would run straight through one."""
    before = (root and run.kwargs["interrupt_before"]) or graph.interrupt_before_nodes
    after = (root and run.kwargs["interrupt_after"]) or graph.interrupt_after_nodes
    metadata = snapshot.metadata or {}
    if metadata.get("run_id") == str(run.pk) and metadata.get("source") == "loop":
        if _stops(before, snapshot.next):
            return True
        if after and snapshot.parent_config:
            previous = await graph.aget_state(_through(graph, snapshot.parent_config))
            if _stops(after, [task.name for task in previous.tasks]):
                return True
    subgraphs = dict(graph.get_subgraphs())
    for task in snapshot.tasks:
        if isinstance(task.state, StateSnapshot) and task.name in snapshot.next:
            inner = subgraphs[task.name].copy({"checkpointer": graph.checkpointer})
            if task.state.next and await _at_breakpoint(run, inner, task.state, root=False):
                return True
    return False


def _through(graph: Any, config: Any) -> Any:
    # Naming the saver tells LangGraph that this graph owns the config's namespace.
    return {"configurable": {**config["configurable"], "__pregel_checkpointer": graph.checkpointer}}


def _stops(breakpoints: str | Sequence[str], nodes: Sequence[str]) -> bool:
    return any(
        node != "__start__" and (breakpoints == "*" or node in breakpoints) for node in nodes
    )


def _interrupts(stored: CheckpointTuple) -> Iterator[tuple[str, str]]:
    for task_id, channel, value in stored.pending_writes or []:
        if channel == INTERRUPT and not _has_output(stored, task_id):
            for interrupt in value if isinstance(value, Sequence) else [value]:
                yield task_id, interrupt.id


def _answers(stored: CheckpointTuple, task_id: str) -> int:
    writes = stored.pending_writes or []
    return sum(
        len(value) for task, channel, value in writes if (task, channel) == (task_id, RESUME)
    )


def _has_output(stored: CheckpointTuple, task_id: str) -> bool:
    writes = stored.pending_writes or []
    return any(task == task_id and channel not in WRITES_IDX_MAP for task, channel, _ in writes)


def _edits(stored: CheckpointTuple) -> int:
    writes = stored.pending_writes or []
    return sum(
        task == _COMMAND_TASK and channel not in WRITES_IDX_MAP for task, channel, _ in writes
    )


def _is_map(resume: Any) -> bool:
    return isinstance(resume, dict) and all(map(_INTERRUPT_ID.fullmatch, resume))


def _root_checkpoint_id(config: Any) -> str | None:
    configurable = config["configurable"]
    return None if configurable.get("checkpoint_ns") else configurable.get("checkpoint_id")


def _without(config: Any, *keys: str) -> Any:
    configurable = {k: v for k, v in config["configurable"].items() if k not in keys}
    return {**config, "configurable": configurable}
