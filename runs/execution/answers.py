"""Binding a run's answers to the questions that were waiting when the run was admitted."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR, RESUME
from langgraph.types import Command

from agentserver import compat, db
from agentserver.encoding import Json, plain
from agentserver.graphs import Graph, stored
from runs.execution.refusals import UnknownInterruptError
from runs.models import Run, RunStatus
from threads import questions
from threads.commands import is_map
from threads.models import Thread, ThreadStatus
from threads.questions import Question

BARE = ""
"""Stands for the id of an answer that names no interrupt."""

Ids = dict[str, str]
"""For each answer that counts, the id that it was sent under and the id that it now goes to."""


def addressed(command: Command, ids: Ids) -> Command:
    """The command with only the answers that count, each under its interrupt's present id."""
    if ids.get(BARE) == BARE:
        return command
    sent: Any = command.resume if is_map(command.resume) else {BARE: command.resume}
    return replace(command, resume={new: sent[old] for old, new in ids.items() if old in sent})


async def of_remote_parent(run: Run, answers: Json) -> Json:
    """A RemoteGraph's answers, less those whose question is not waiting here."""
    waiting = questions.waiting(await _thread(run))
    if not waiting:
        return answers
    return {k: v for k, v in answers.items() if k in waiting and _saw(run, waiting[k])}


async def require_unanswered(run: Run, earlier: CheckpointTuple, resume: Any) -> None:
    """Refuse an answer to a past checkpoint's question if that has had one.

    LangGraph would do the step again, and with the old answer.
    """
    asked = {each.id for _, each in stored.raised(earlier)}
    meant = asked & resume.keys() if is_map(resume) else asked
    if not meant:
        return
    unanswered = {each.id for _, each in stored.interrupts(earlier)}
    # With durability "exit", only the run that gave an answer has a record of it.
    others = Run.objects.filter(thread_id=run.thread_id, status=RunStatus.SUCCESS)
    others = others.filter(before_command__waiting__has_any_keys=list(meant))
    for ids in await db.run(lambda: list(others.values_list("before_command__ids", flat=True))):
        unanswered -= set((ids or {}).values())
    if meant.isdisjoint(unanswered):
        raise UnknownInterruptError(
            "The run answered nothing: the question at that checkpoint had already been answered. "
            "To answer it anew, first fork the thread there with update_state."
        )


@dataclass
class Binding:
    """Works out which question each answer of a command is for."""

    run: Run
    graph: Graph
    head: Any
    recent: list[CheckpointTuple]
    """The thread's latest checkpoint last, after those that its subgraphs have written since."""
    shown: set[str]
    """The ids under which those checkpoints wait."""
    ask_again: Callable[[], Awaitable[None]]

    async def ids(self, command: Command) -> Ids:
        thread = await _thread(self.run)
        unchanged = thread.state_updated_at <= self.run.created_at
        paused = await self._last_pause()
        waiting = questions.waiting(thread) or (self._only_stored(paused) if unchanged else {})
        seen = {id_: question for id_, question in waiting.items() if _saw(self.run, question)}
        is_bare = not is_map(command.resume)
        goes_on = command.goto or compat.scheduled_nodes(self.recent[-1].checkpoint)
        if is_bare and unchanged and goes_on and not waiting:
            # Otherwise it passes a breakpoint, and no later question gets the answer.
            return {BARE: BARE} if await self._forks_at_a_question() else {}
        named = self._named(command.resume, seen)
        await self._withdraw_failed(thread, waiting, set(named.values()))
        live = await self._live()
        if live.issuperset(named.values()):
            return named
        if is_bare and not self.shown and await self._is_first_question(paused):
            return {BARE: BARE}  # Whoever edits the state and then answers knows of the edit.
        # A live id that the row lacks was asked anew by an earlier attempt of this run.
        return await self._under_new_ids(named, seen, live & waiting.keys())

    def _named(self, resume: Any, seen: dict[str, Question]) -> Ids:
        if not is_map(resume):
            if len(seen) > 1 or self.run.private.get("several_waited"):
                raise UnknownInterruptError(
                    "There were multiple pending interrupts, so each answer must name its id."
                )
            named = {BARE: next(iter(seen))} if seen else {}
        else:
            named = {id_: id_ for id_ in resume if id_ in seen}
            if self.run.options.strict_resume and (unknown := resume.keys() - named.keys()):
                raise UnknownInterruptError(f"Interrupt {min(unknown)} is not waiting.")
        if not named:
            raise UnknownInterruptError(
                "The run answered nothing: its question had already been answered, or had not "
                "been asked when the answer was sent."
            )
        return named

    async def _live(self) -> set[str]:
        """The shown ids whose tasks the present graph would run."""
        jumps = compat.jump_targets(self.recent[-1].pending_writes)
        if jumps and jumps.issubset(self.graph.outline.nodes):
            return self.shown
        return self.shown & {each.id for each in (await self.graph.state(self.head)).interrupts}

    async def _under_new_ids(self, named: Ids, seen: dict[str, Question], live: set[str]) -> Ids:
        """After an edit or a deploy the graph asks again, and the same question gets the answer."""
        await self.ask_again()
        now = await self.graph.state(self.head)
        asked = {each.id: plain(each.value) for each in now.interrupts if each.id not in live}
        ids = {}
        for sent, old in named.items():
            same = next((id_ for id_, value in asked.items() if value == seen[old].value), None)
            if old in live:
                ids[sent] = old
            elif same:
                ids[sent] = same
                del asked[same]
            else:
                raise UnknownInterruptError(
                    "The run answered nothing: the state or the graph has changed since interrupt "
                    f"{old} was raised, and the graph no longer asks that question."
                )
        return ids

    async def _last_pause(self) -> CheckpointTuple | None:
        """The checkpoint that holds the interrupts: the latest, or the one before some edits."""
        found: CheckpointTuple | None = self.recent[-1]
        while found and not stored.interrupts(found):
            if not (stored.is_edit(found) and found.parent_config):
                return None
            found = await self.graph.checkpointer.aget_tuple(found.parent_config)
        return found

    def _only_stored(self, paused: CheckpointTuple | None) -> dict[str, Question]:
        """The questions that the thread's row lacks, as when another server wrote the state."""
        base = self.recent[-1]
        if paused is None:
            return {}
        next_nodes = set(compat.scheduled_nodes(base.checkpoint))
        if paused is not base and next_nodes.isdisjoint(compat.scheduled_nodes(paused.checkpoint)):
            return {}
        passed = stored.answered_in_subgraphs(self.recent)
        return {
            each.id: Question(plain(each.value), self.run.created_at)
            for _, each in stored.interrupts(paused)
            if each.id not in passed
        }

    async def _forks_at_a_question(self) -> bool:
        """Whether the thread is at an edit of an earlier step, which asked just one question."""
        saver, base = self.graph.checkpointer, self.recent[-1]
        step = base
        while stored.is_edit(step) and not any(stored.raised(step)):
            if not (parent := step.parent_config and await saver.aget_tuple(step.parent_config)):
                return False
            step = parent
        then, now = (set(compat.scheduled_nodes(each.checkpoint)) for each in (step, base))
        if step is base or then != now or len({each.id for _, each in stored.raised(step)}) != 1:
            return False
        later = reversed((await stored.since(saver, step))[:-1])
        return stored.answer_count([step, *takewhile(stored.namespace, later)]) == 1

    async def _is_first_question(self, paused: CheckpointTuple | None) -> bool:
        """Whether no answer was given in the paused step, which an edit starts again."""
        base = self.recent[-1]
        if paused is None or paused is base:
            return True
        return not any(
            channel == RESUME and task_id != compat.COMMAND_TASK and value
            for each in await stored.since(self.graph.checkpointer, paused)
            if each.checkpoint["id"] < base.checkpoint["id"]
            for task_id, channel, value in each.pending_writes or []
        )

    async def _withdraw_failed(
        self, thread: Thread, waiting: dict[str, Question], answered: set[str]
    ) -> None:
        """Remove an earlier answer on which the node failed, or LangGraph would give it again."""
        earlier = {k: n for id_ in answered for k, n in waiting[id_].earlier_answers.items()}
        for head in stored.heads(self.recent):
            asking = {task_id: each.id for task_id, each in stored.raised(head)}
            for task_id in {task for task, _, _ in head.pending_writes or []}:
                if task_id == compat.COMMAND_TASK or stored.has_output(head, task_id):
                    continue
                given = stored.answers(head, task_id)
                # With no count, the question came before an edit or from an older release.
                failed_uncounted = stored.written(head, task_id, ERROR) and (
                    task_id not in asking
                    or (asking[task_id] in answered and thread.resting_status == ThreadStatus.ERROR)
                )
                keep = earlier.get(task_id, max(len(given) - bool(failed_uncounted), 0))
                if keep < len(given):
                    writes = [(RESUME, given[:keep]), (ERROR, None)]
                    await self.graph.checkpointer.aput_writes(head.config, writes, task_id)


def _saw(run: Run, question: Question) -> bool:
    return question.asked_at <= run.created_at


async def _thread(run: Run) -> Thread:
    fields = "interrupts", "asked", "state_updated_at", "resting_status"
    found = Thread.with_discarded.only(*fields)
    return await db.run(db.retry_during_outage, found.get, pk=run.thread_id)
