"""Closing tool calls that a stopped turn left open. Model providers refuse a thread with any."""

from typing import Any

from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage, convert_to_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages

from agentserver.encoding import Json
from agentserver.graphs import Graph
from threads.state import snapshot_of

_NEVER_FINISHED = "The turn was stopped before this tool call finished. It may or may not have run."


def unanswered(messages: list[Any]) -> list[Any]:
    """The calls of the last AI message that no tool message after it answers."""
    answered = set()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return [call for call in message.tool_calls if call["id"] not in answered]
        if not isinstance(message, ToolMessage):
            break
        answered.add(message.tool_call_id)
    return []


async def closed(graph: Graph, head: Any, checkpoint: Json | None, given: Any) -> Any:
    """The input with results put first, so that they are stored, and rolled back, along with it."""
    if not (isinstance(given, dict) and given.get("messages")):
        return given
    live = await snapshot_of(
        graph, {"configurable": {**head["configurable"], **(checkpoint or {})}}
    )
    if live.interrupts or not live.created_at:
        return given
    # New input discards the results of an unfinished step, which only the live view includes.
    address = live.config["configurable"]
    stored = await graph.state({"configurable": {**head["configurable"], **address}})
    new = given["messages"] if isinstance(given["messages"], list) else [given["messages"]]
    history = messages_in(stored.values)
    turn, later = _split_after_last_calls(history)
    if later and unanswered(turn) and await _can_be_replaced(graph):
        mended = _with_results_in_place(add_messages(history, new))
        return {**given, "messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *mended]}
    supplied = {each.get("tool_call_id") for each in new if isinstance(each, dict)}
    finished = {m.tool_call_id: m for m in messages_in(live.values) if isinstance(m, ToolMessage)}
    results = [
        finished.get(call["id"]) or failure(call)
        for call in unanswered(history)
        if call["id"] not in supplied
    ]
    return {**given, "messages": [*results, *new]} if results else given


def _split_after_last_calls(messages: list[Any]) -> tuple[list[Any], list[Any]]:
    """The history up to the last tool calls and the results right after them, and the rest."""
    calling = (n for n, each in enumerate(messages, 1) if getattr(each, "tool_calls", None))
    end = max(calling, default=len(messages))
    while end < len(messages) and isinstance(messages[end], ToolMessage):
        end += 1
    return messages[:end], messages[end:]


def _with_results_in_place(messages: Any) -> list[Any]:
    """Mend a history that went on past open calls: a result must directly follow its call."""
    turn, later = _split_after_last_calls(messages)
    late = {each.tool_call_id: each for each in later if isinstance(each, ToolMessage)}
    results = [late.get(call["id"]) or failure(call) for call in unanswered(turn)]
    return [*turn, *results, *(each for each in later if each not in results)]


async def _can_be_replaced(graph: Graph) -> bool:
    """Whether the graph's reducer can empty the list, as `add_messages` does."""
    before, update = [AIMessage("", id="trial")], [RemoveMessage(REMOVE_ALL_MESSAGES)]
    try:
        return await graph.reduce("messages", before, update) == []
    except Exception:  # The reducer is the user's own code.
        return False


def messages_in(values: Any) -> list[Any]:
    try:
        return convert_to_messages(values["messages"])
    except (KeyError, TypeError, ValueError, NotImplementedError):
        return []  # This graph keeps something else under that name.


def failure(call: Any) -> ToolMessage:
    return ToolMessage(_NEVER_FINISHED, tool_call_id=call["id"], name=call["name"], status="error")
