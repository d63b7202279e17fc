"""Finding a tool step's arguments and result in the checkpoints, which need no graph to read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.base import CheckpointTuple

from agentserver.graphs import stored
from agentserver.runtime import backends
from runs.models import Run
from runs.steps.models import Step

_DEEPEST = 6


@dataclass
class Payloads:
    call: Any = None
    """The call as the model made it, with its `args`."""
    result: ToolMessage | None = None
    written: dict[str, Any] | None = None
    """What the step's node wrote to the state, if no message holds the result."""


async def of(run: Run, step: Step) -> Payloads:
    """Look at the checkpoint from which the step's task started, and then at later ones.

    That one is not stored under `durability="exit"`, and may have been pruned.
    """
    saver, found = backends.checkpointer(), Payloads()

    async def read(namespace: str | None, checkpoint_id: str | None) -> CheckpointTuple | None:
        place = {"thread_id": str(run.thread_id), "checkpoint_ns": namespace or ""}
        named = {"checkpoint_id": checkpoint_id} if checkpoint_id else {}
        return await saver.aget_tuple({"configurable": place | named})

    if step.checkpoint_id and (start := await read(step.namespace, step.checkpoint_id)):
        writes = [(k, v) for task, k, v in start.pending_writes or [] if task == step.task_id]
        # Some providers use an id again in each turn, so the last call is the one.
        found.call = next(reversed(_calls(step, await stored.values(saver, start))), None)
        found.result = next(iter(_results(step, [value for _, value in writes])), None)
        found.written = None if found.result else stored.state_writes(writes)
    later = [(step.namespace, None)] if step.namespace else []
    for place in (*later, ("", run.checkpoint_id), ("", None)):
        if not step.tool_call_id or (found.call and found.result):
            break
        if other := await read(*place):
            writes = [value for _, _, value in other.pending_writes or []]
            held = [await stored.values(saver, other), writes]
            calls, results = _calls(step, held), _results(step, held)
            if len(calls) <= 1 and len(results) <= 1:  # Or it cannot be told which is this step's.
                found.call = found.call or next(iter(calls), None)
                found.result = found.result or next(iter(results), None)
    return found


def _calls(step: Step, held: Any) -> list[Any]:
    made = (call for each in _messages(held) for call in getattr(each, "tool_calls", ()))
    return [call for call in made if step.tool_call_id and call["id"] == step.tool_call_id]


def _results(step: Step, held: Any) -> list[ToolMessage]:
    results = (each for each in _messages(held) if isinstance(each, ToolMessage))
    return [each for each in results if each.tool_call_id == step.tool_call_id]


def _messages(value: Any, depth: int = 0) -> Iterator[AIMessage | ToolMessage]:
    """The messages in a state, under whichever keys the graph keeps them."""
    if isinstance(value, AIMessage | ToolMessage):
        yield value
    elif isinstance(value, dict | list | tuple) and depth < _DEEPEST:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _messages(item, depth + 1)
