"""Keeping in the thread what a cancelled run had said, and ending its turn there."""

import asyncio
import logging
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import END
from langgraph.types import StateUpdate

from agentserver import compat, db, graphs
from agentserver.graphs import Graph, stored
from runs.execution import resumption, toolcalls
from runs.execution.attempt import Attempt
from runs.execution.replies import Replies, Reply
from runs.models import CancelAction, Run
from threads.checkpoints import api as checkpoints
from threads.snapshots import Summary

logger = logging.getLogger(__name__)

_KEY = "messages"
_TIMEOUT_SECONDS = 20
# It stores the results of the step's finished tasks, and drops the others.
_END_THE_STEP = [StateUpdate(None, END)]


async def keep_answer(attempt: Attempt) -> Summary | None:
    """Store the stopped answer, and give the new state. A failure only leaves the answer out."""
    run, replies = attempt.run, attempt.replies
    if not (replies and replies.with_text()):
        return None
    try:
        still_wanted = Run.objects.filter(pk=run.pk, cancel_action=CancelAction.INTERRUPT)
        if not await db.run(still_wanted.exists):
            return None
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return await _store(attempt, replies)
    except checkpoints.LeaseLost:
        return None
    except (Exception, SystemExit) as error:
        logger.warning("The stopped answer of run %s cannot be kept: %r", run.pk, error)
        return None


async def _store(attempt: Attempt, replies: Replies) -> Summary | None:
    run = attempt.run
    # Nothing is stored until the graph's reducer has taken the messages.
    draft = checkpoints.DraftSaver(checkpoints.for_run(attempt.fence))
    async with graphs.opened(
        run.graph_id, replies.config, "threads.update", user=run.user, checkpointer=draft
    ) as graph:
        if not (state := await _draft(graph, run, replies)):
            return None
    await asyncio.to_thread(draft.commit)
    if "values" in run.options.stream_mode:
        private = attempt.private_keys or ()
        attempt.emit("values", {k: v for k, v in state.values.items() if k not in private})
    return Summary.of(state)


async def _draft(graph: Graph, run: Run, replies: Replies) -> Any:
    """Add the answer, and give the new state, or None if the stop lost no text.

    It is written as no node, so that none of the graph's edges runs or sends the turn onward.
    """
    head = resumption.at_head(replies.config)
    if not (latest := await graph.checkpointer.aget_tuple(head)):
        return None
    if latest.metadata.get("run_id") != str(run.pk) and _replays(run):
        # Older LangGraph stores nothing of a replay until its first step is done.
        lost = replies.with_text()
        await graph.update_state(replies.config, [[StateUpdate(None, "__copy__")]])
    elif not (lost := await _cut_off(graph, head, latest, replies)):
        return None
    # A checkpoint of its own, so that a run from the one before it answers afresh.
    ended = await graph.update_state(head, [_END_THE_STEP])
    values = (await graph.state(head)).values
    if not isinstance(before := isinstance(values, dict) and values.get(_KEY), list):
        raise TypeError(f"the state has no list under {_KEY!r}")
    history = toolcalls.messages_in(values)
    known = {each.id for each in history}
    if not (answers := [_as_message(each) for each in lost if each.message_id not in known]):
        return None
    added = [*map(toolcalls.failure, toolcalls.unanswered(history)), *answers]
    if len(await graph.reduce(_KEY, list(before), list(added))) <= len(added):
        added = [*before, *added]  # The key has no reducer, so a write replaces the list.
    await graph.checkpointer.aput_writes(ended, [(_KEY, added)], compat.COMMAND_TASK)
    await graph.update_state(head, [_END_THE_STEP])
    return await graph.state(head)


def _replays(run: Run) -> bool:
    named = run.options.checkpoint or {}
    is_root = named.get("checkpoint_id") and not named.get("checkpoint_ns")
    return bool(is_root and not run.private.get("at_head"))


async def _cut_off(
    graph: Graph, head: Any, latest: CheckpointTuple, replies: Replies
) -> list[Reply]:
    """The replies of the tasks that did not finish. The others have stored what they meant to."""
    tasks = (await graph.state(head)).tasks
    unfinished = {task.id for task in tasks if not stored.has_output(latest, task.id)}
    return [each for each in replies.with_text() if each.task_id in unfinished]


def _as_message(reply: Reply) -> AIMessage:
    """Only the text: a provider would refuse half a tool call, or reasoning that is not signed."""
    text = "".join(reply.pieces)
    return AIMessage(text, id=reply.message_id, response_metadata={"stopped": True})
