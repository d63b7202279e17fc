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

from agentserver import db
from agentserver.compat import COMMAND_TASK, RESUME_MAP, RESUMING, STRICT_RESUME
from agentserver.encoding import Json
from agentserver.graphs import Graph
from agentserver.graphs.runconfig import REMOTE_RESUME_KEYS, without
from runs.execution.updates import check_update
from runs.models import Run, RunStatus
from threads import clock
from threads.checkpoints.api import LeaseLost

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")
_ADDRESS = ("checkpoint_id", "checkpoint_ns", "checkpoint_map")


class CheckpointNotFound(Exception):
    pass


@dataclass(frozen=True)
class Start:
    input: Any
    config: Any


def at_head(config: Any) -> Any:
    return without(config, *_ADDRESS, *REMOTE_RESUME_KEYS)


async def plan(run: Run, graph: Graph, config: Any, given: Any) -> Start | None:
    """What this attempt sends, or None if an earlier one brought the run to a breakpoint."""
    saver, head = graph.checkpointer, at_head(config)
    newest = await _newest(saver, head, limit=1) if run.attempt > 1 or given is None else []
    if run.attempt > 1 and (stored := await saver.aget_tuple(head)):
        snapshot = await graph.state(head, subgraphs=True)
        if await _at_breakpoint(run, graph, snapshot):
            return None
        if _wrote(run, stored):
            in_a_subgraph = any(each.checkpoint["id"] > stored.checkpoint["id"] for each in newest)
            return Start(None, head if in_a_subgraph or not snapshot.next else _afresh(head))
    if not (isinstance(given, Command) or _root_checkpoint_id(config)):
        return Start(given, config)
    base = await saver.aget_tuple(config if _root_checkpoint_id(config) else head)
    if base is None and (missing := _root_checkpoint_id(config)):
        raise CheckpointNotFound(f"The thread has no checkpoint {missing}.")
    if base is None or not isinstance(given, Command):
        return Start(given, config)
    if given.update and run.before_command is None:
        await check_update(graph, base, given.update)
    return await _commanded(run, saver, base, given, config)


def _afresh(config: Any) -> Any:
    """The config for going on without resuming.

    Told to resume, a subgraph with memory would skip a call that it had not yet begun.
    """
    return {**config, "configurable": {**config["configurable"], RESUMING: False}}


async def _commanded(
    run: Run, saver: Any, base: CheckpointTuple, given: Command, config: Any
) -> Start:
    answering = given.resume is not None or any(_interrupts(base))
    since = await _since(saver, base) if answering else []
    if run.before_command is None:
        await _note(run, _before_command(base, since))
        start = Start(_by_interrupt_id(given, run.before_command), config)
    else:
        start = await _remainder(run, saver, base, since, Start(given, config))
    if start.input is None or not _is_bare(start.input.resume):
        await _withdraw_bare_answer(saver, base)
    return start


def _before_command(base: CheckpointTuple, since: list[CheckpointTuple]) -> Json:
    return {"edits": _edits(base), "answers": _all_answers(since), "waiting": _waiting(base, since)}


def _waiting(base: CheckpointTuple, since: list[CheckpointTuple]) -> Json:
    """For each waiting interrupt, the tasks that show it, and how many answers each has had."""
    waiting: dict[str, list[Any]] = {id_: [] for _, id_ in _interrupts(base)}
    latest = {each.config["configurable"]["checkpoint_ns"]: each for each in reversed(since)}
    for stored in (latest | {"": base}).values():
        address = {key: stored.config["configurable"][key] for key in _ADDRESS[:2]}
        if stored.metadata.get("source") == "update" and not any(_interrupts(stored)):
            return {}  # An edit gave a paused subgraph new interrupt ids, which nothing has shown.
        for task_id, interrupt_id in _interrupts(stored):
            waiting.get(interrupt_id, []).append([address, task_id, _answers(stored, task_id)])
    return waiting


async def _remainder(
    run: Run, saver: Any, base: CheckpointTuple, since: list[CheckpointTuple], first: Start
) -> Start:
    """The part of a command that earlier attempts did not store."""
    before: Any = run.before_command
    command, config = _by_interrupt_id(first.input, before), first.config
    spent, resume = await _spent(before, saver, base), command.resume
    if resume is not None and (spent or _took_an_answer(run, before, since)):
        config = without(config, STRICT_RESUME)
        resume = _unspent(resume, spent) if is_map(resume) else {}
    if spent and is_map(remote := config["configurable"].get(RESUME_MAP)):
        config = without(config, RESUME_MAP)
        config["configurable"][RESUME_MAP] = _unspent(remote, spent)
    if _edits(base) == before["edits"]:
        return Start(Command(resume=resume, update=command.update, goto=command.goto), config)
    return Start(None if resume is None else Command(resume=resume), config)


def _took_an_answer(run: Run, before: Json, since: list[CheckpointTuple]) -> bool:
    if run.options.durability == "exit" and any(_wrote(run, stored) for stored in since):
        return True  # A subgraph has moved on, and only where it got to was stored.
    return _all_answers(since) > before["answers"]


def _unspent(answers: Json, spent: set[str]) -> Json:
    return {key: answer for key, answer in answers.items() if key not in spent}


async def _withdraw_bare_answer(saver: Any, base: CheckpointTuple) -> None:
    """Remove a used answer that names no interrupt, or LangGraph would give it to the next one."""
    for task_id, channel, value in base.pending_writes or []:
        if (task_id, channel) == (COMMAND_TASK, RESUME) and value is not None:
            await saver.aput_writes(base.config, [(RESUME, None)], COMMAND_TASK)


async def _spent(before: Json, saver: Any, base: CheckpointTuple) -> set[str]:
    spent, thread_id = set(), base.config["configurable"]["thread_id"]
    for interrupt_id, places in before["waiting"].items():
        for address, task_id, answers in places:
            stored = await saver.aget_tuple({"configurable": {"thread_id": thread_id, **address}})
            if stored and (_answers(stored, task_id) > answers or _has_output(stored, task_id)):
                spent.add(interrupt_id)
    return spent


def _by_interrupt_id(command: Command, before: Any) -> Command:
    """Address a bare answer to the waiting interrupt, so that no later one can take it."""
    waiting = before["waiting"]
    if not (_is_bare(command.resume) and len(waiting) == 1 and is_map(waiting)):
        return command
    resume = dict.fromkeys(waiting, command.resume)
    return Command(resume=resume, update=command.update, goto=command.goto)


async def _note(run: Run, before: Json) -> None:
    ours = Run.objects.filter(pk=run.pk, attempt=run.attempt, status=RunStatus.RUNNING)
    if not await db.run(db.retry_during_outage, ours.update, before_command=before):
        raise LeaseLost(run.pk)
    run.before_command = before


async def _since(saver: Any, base: CheckpointTuple) -> list[CheckpointTuple]:
    """All that was written after the checkpoint, newest first, and then the checkpoint itself."""
    limit, base_id = 2, base.checkpoint["id"]
    while True:
        found = await _newest(saver, base.config, limit)
        if len(found) < limit or found[-1].checkpoint["id"] <= base_id:
            return [*(stored for stored in found if stored.checkpoint["id"] > base_id), base]
        limit *= 8


async def _newest(saver: Any, config: Any, limit: int) -> list[CheckpointTuple]:
    """The newest checkpoints of all namespaces.

    It waits for the clock, since a subgraph's may be later than the head.
    """
    thread = {"configurable": {"thread_id": config["configurable"]["thread_id"]}}
    async with aclosing(saver.alist(thread, limit=limit)) as listed:
        found = [stored async for stored in listed]
    await clock.wait_until_after(max((each.checkpoint["id"] for each in found), default=None))
    return found


async def _at_breakpoint(
    run: Run, graph: Graph, snapshot: StateSnapshot, *, root: bool = True
) -> bool:
    """Whether the run has stopped at a breakpoint, which going on would run straight through."""
    before = (root and run.options.interrupt_before) or graph.outline.interrupt_before
    after = (root and run.options.interrupt_after) or graph.outline.interrupt_after
    metadata = snapshot.metadata or {}
    if metadata.get("run_id") == str(run.pk) and metadata.get("source") == "loop":
        if _stops(before, snapshot.next):
            return True
        if after and _stops(after, await _just_ran(graph, snapshot)):
            return True
    subgraphs = graph.subgraphs()
    for task in snapshot.tasks:
        if isinstance(task.state, StateSnapshot) and task.name in snapshot.next:
            inner = subgraphs.get(task.name)
            if (
                inner
                and task.state.next
                and await _at_breakpoint(run, inner, task.state, root=False)
            ):
                return True
    return False


async def _just_ran(graph: Graph, snapshot: StateSnapshot) -> list[str]:
    """The nodes that ran since the stored checkpoint before this one."""
    seen_before = {}
    if parent := snapshot.parent_config:
        previous = await graph.state(parent)
        if previous.metadata and previous.metadata["step"] + 1 == (snapshot.metadata or {})["step"]:
            return [task.name for task in previous.tasks]
        if stored := await graph.checkpointer.aget_tuple(parent):
            seen_before = stored.checkpoint["versions_seen"]
    # With durability "exit", the checkpoints in between were not stored.
    latest = await graph.checkpointer.aget_tuple(snapshot.config)
    seen = latest.checkpoint["versions_seen"] if latest else {}
    return [node for node in graph.outline.nodes if seen.get(node, {}) != seen_before.get(node, {})]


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


def _all_answers(checkpoints: list[CheckpointTuple]) -> int:
    writes = (write for stored in checkpoints for write in stored.pending_writes or [])
    return sum(
        len(value) for task, name, value in writes if name == RESUME and task != COMMAND_TASK
    )


def _wrote(run: Run, stored: CheckpointTuple) -> bool:
    return stored.metadata.get("run_id") == str(run.pk)


def _has_output(stored: CheckpointTuple, task_id: str) -> bool:
    writes = stored.pending_writes or []
    return any(task == task_id and channel not in WRITES_IDX_MAP for task, channel, _ in writes)


def _edits(stored: CheckpointTuple) -> int:
    writes = stored.pending_writes or []
    return sum(
        task == COMMAND_TASK and channel not in WRITES_IDX_MAP for task, channel, _ in writes
    )


def _is_bare(resume: Any) -> bool:
    return resume is not None and not is_map(resume)


def is_map(resume: Any) -> bool:
    return isinstance(resume, dict) and all(map(_INTERRUPT_ID.fullmatch, resume))


def _root_checkpoint_id(config: Any) -> str | None:
    configurable = config["configurable"]
    return None if configurable.get("checkpoint_ns") else configurable.get("checkpoint_id")
