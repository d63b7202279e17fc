"""What to send the graph, so that over all attempts a run's input is applied exactly once.

A checkpoint that carries the run's id shows that its input is in. A command is harder: it leaves
writes on the checkpoint before. So the first attempt notes how those stood, and a retry compares.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple
from langgraph.checkpoint.serde.types import RESUME
from langgraph.types import Command, StateSnapshot

from agentserver import db
from agentserver.compat import COMMAND_TASK, RESUME_MAP, RESUMING, STRICT_RESUME
from agentserver.encoding import Json
from agentserver.graphs import Graph, stored
from agentserver.graphs.runconfig import REMOTE_RESUME_KEYS, without
from runs.execution import answers
from runs.execution.attempt import Attempt
from runs.execution.refusals import MissingNodeError
from runs.execution.updates import check_update
from runs.models import Run, RunStatus
from threads import clock
from threads.checkpoints.api import LeaseLost
from threads.commands import is_map

_ADDRESS = ("checkpoint_id", "checkpoint_ns", "checkpoint_map")

AskAgain = Callable[[], Awaitable[None]]
"""Runs the step that waits, with no answer, so that it raises its interrupts anew."""


class CheckpointNotFound(Exception):
    pass


@dataclass(frozen=True)
class Start:
    input: Any
    config: Any


def at_head(config: Any) -> Any:
    return without(config, *_ADDRESS, *REMOTE_RESUME_KEYS)


async def plan(
    attempt: Attempt, graph: Graph, config: Any, given: Any, ask_again: AskAgain
) -> Start | None:
    """What this attempt sends, or None if an earlier one brought the run to a breakpoint."""
    run, saver, head = attempt.run, graph.checkpointer, at_head(config)
    if run.attempt > 1 and (latest := await saver.aget_tuple(head)):
        recent = await _since(saver, latest)
        snapshot = await graph.state(head, subgraphs=True)
        if await _at_breakpoint(run, graph, snapshot):
            return None
        if _wrote(run, latest):
            _require_nodes(graph, recent)
            return Start(None, head if len(recent) > 1 or not snapshot.next else _afresh(head))
    if is_map(remote := config["configurable"].get(RESUME_MAP)):
        config = without(config, RESUME_MAP)
        config["configurable"][RESUME_MAP] = await answers.of_remote_parent(run, remote)
    named, is_command = _root_checkpoint_id(config), isinstance(given, Command)
    goes_on = given is None or is_command or config["configurable"].get(RESUMING)
    if not (goes_on or named):
        return Start(given, config)
    base = await saver.aget_tuple(config if named else head)
    if base is None and named:
        raise CheckpointNotFound(f"The thread has no checkpoint {named}.")
    if base is None or not goes_on:
        return Start(given, config)
    revisits = bool(run.options.checkpoint and not run.private.get("at_head"))
    recent = await _since(saver, base) if is_command or not named else [base]
    if not (is_command and given.goto and given.resume is None):  # A jump needs no waiting node.
        _require_nodes(graph, [base] if revisits else recent)
    if not is_command:
        return Start(given, config)
    if run.before_command is None:
        if given.update:
            await check_update(graph, base, given.update)
        ids = None
        if given.resume not in (None, {}) and revisits:
            if named:
                await answers.require_unanswered(run, base, given.resume)
        elif given.resume not in (None, {}):
            shown = set(_waiting(base, recent))
            ids = await answers.Binding(run, graph, head, recent, shown, ask_again).ids(given)
            if attempt.listener.wrote and (base := await saver.aget_tuple(head)):
                recent = await _since(saver, base)
        await _note(run, {**_before_command(recent), "ids": ids})
        start = Start(*_as_noted(given, config, run.before_command))
    else:
        start = await _remainder(run, saver, recent, Start(given, config))
    if start.input is None or not _is_bare(start.input.resume):
        await _withdraw_bare_answer(saver, recent[-1])
    if start.input and is_map(start.input.resume) and not revisits:
        guarded = attempt.listener.guard(start.input.resume, stored.heads(recent))
        return Start(replace(start.input, resume=guarded), start.config)
    return start


def _require_nodes(graph: Graph, recent: list[CheckpointTuple]) -> None:
    if missing := stored.missing_nodes(graph, recent):
        raise MissingNodeError(missing)


def _afresh(config: Any) -> Any:
    """The config for going on without resuming.

    Told to resume, a subgraph with memory would skip a call that it had not yet begun.
    """
    return {**config, "configurable": {**config["configurable"], RESUMING: False}}


def _before_command(recent: list[CheckpointTuple]) -> Json:
    base = recent[-1]
    waiting = _waiting(base, recent)
    return {"edits": _edits(base), "answers": stored.answer_count(recent), "waiting": waiting}


def _waiting(base: CheckpointTuple, recent: list[CheckpointTuple]) -> Json:
    """For each waiting interrupt, the tasks that show it, and how many answers each has had."""
    waiting: dict[str, list[Any]] = {each.id: [] for _, each in stored.interrupts(base)}
    for head in stored.heads(recent):
        address = {key: head.config["configurable"][key] for key in _ADDRESS[:2]}
        if stored.is_edit(head) and not stored.interrupts(head):
            return {}  # An edit gave a paused subgraph new interrupt ids, which nothing has shown.
        for task_id, interrupt in stored.interrupts(head):
            place = [address, task_id, len(stored.answers(head, task_id))]
            waiting.get(interrupt.id, []).append(place)
    return waiting


async def _remainder(run: Run, saver: Any, since: list[CheckpointTuple], first: Start) -> Start:
    """The part of a command that earlier attempts did not store."""
    before: Any = run.before_command
    base, (command, config) = since[-1], _as_noted(first.input, first.config, before)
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
    if run.options.durability == "exit" and any(_wrote(run, each) for each in since):
        return True  # A subgraph has moved on, and only where it got to was stored.
    return stored.answer_count(since) > before["answers"]


def _unspent(by_id: Json, spent: set[str]) -> Json:
    return {key: answer for key, answer in by_id.items() if key not in spent}


async def _withdraw_bare_answer(saver: Any, base: CheckpointTuple) -> None:
    """Remove a used answer that names no interrupt, or LangGraph would give it to the next one."""
    for task_id, channel, value in base.pending_writes or []:
        if (task_id, channel) == (COMMAND_TASK, RESUME) and value is not None:
            await saver.aput_writes(base.config, [(RESUME, None)], COMMAND_TASK)


async def _spent(before: Json, saver: Any, base: CheckpointTuple) -> set[str]:
    spent, thread_id = set(), base.config["configurable"]["thread_id"]
    for interrupt_id, places in before["waiting"].items():
        for address, task_id, count in places:
            found = await saver.aget_tuple({"configurable": {"thread_id": thread_id, **address}})
            if found and (
                len(stored.answers(found, task_id)) > count or stored.has_output(found, task_id)
            ):
                spent.add(interrupt_id)
    return spent


def _as_noted(command: Command, config: Any, before: Any) -> tuple[Command, Any]:
    """The command with each answer addressed to its own interrupt, and so to no later one."""
    if (ids := before.get("ids")) is not None:
        return answers.addressed(command, ids), without(config, STRICT_RESUME)
    waiting = before["waiting"]
    if _is_bare(command.resume) and len(waiting) == 1 and is_map(waiting):
        command = replace(command, resume=dict.fromkeys(waiting, command.resume))
    return command, config


async def _note(run: Run, before: Json) -> None:
    ours = Run.objects.filter(pk=run.pk, attempt=run.attempt, status=RunStatus.RUNNING)
    if not await db.run(db.retry_during_outage, ours.update, before_command=before):
        raise LeaseLost(run.pk)
    run.before_command = before


async def _since(saver: Any, base: CheckpointTuple) -> list[CheckpointTuple]:
    """The checkpoint and those after it. It waits for the clock, as a subgraph's may be later."""
    recent = await stored.since(saver, base)
    await clock.wait_until_after(recent[0].checkpoint["id"])
    return recent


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
        if found := await graph.checkpointer.aget_tuple(parent):
            seen_before = found.checkpoint["versions_seen"]
    # With durability "exit", the checkpoints in between were not stored.
    latest = await graph.checkpointer.aget_tuple(snapshot.config)
    seen = latest.checkpoint["versions_seen"] if latest else {}
    return [node for node in graph.outline.nodes if seen.get(node, {}) != seen_before.get(node, {})]


def _stops(breakpoints: str | Sequence[str], nodes: Sequence[str]) -> bool:
    return any(
        node != "__start__" and (breakpoints == "*" or node in breakpoints) for node in nodes
    )


def _wrote(run: Run, checkpoint: CheckpointTuple) -> bool:
    return checkpoint.metadata.get("run_id") == str(run.pk)


def _edits(checkpoint: CheckpointTuple) -> int:
    writes = checkpoint.pending_writes or []
    return sum(
        task == COMMAND_TASK and channel not in WRITES_IDX_MAP for task, channel, _ in writes
    )


def _is_bare(resume: Any) -> bool:
    return resume is not None and not is_map(resume)


def _root_checkpoint_id(config: Any) -> str | None:
    configurable = config["configurable"]
    return None if configurable.get("checkpoint_ns") else configurable.get("checkpoint_id")
