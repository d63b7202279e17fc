"""In `chat`, the first word of the newest user message picks what happens. DIR is a directory.

history     says the user's messages, as JSON
context     says what the node knows of its turn, as JSON
hold DIR    waits for DIR/go, and if it is cancelled first writes the context to DIR/stopped
leave DIR   on its first entry waits for shutdown, and exits for recovery
twice DIR   pauses, holds, pauses again, and says both answers
nested DIR  the same inside a subgraph
fragile     pauses, and fails on the answer
"""

import asyncio
import json
import os
from pathlib import Path
from typing import TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

_PLAIN = (
    *("task_id", "input_id", "input", "entry_mode", "recovery_count", "retry_attempt"),
    *("cancel_requested", "timeout_exceeded", "pending_input_count", "is_steered_turn"),
)


def _described(config):
    given = config["configurable"]
    context = given["invocation_context"]
    assert given["invocation_cancellation_signal"] is context.cancel
    signals = {"cancel": context.cancel.is_set(), "shutdown": context.shutdown.is_set()}
    return {name: getattr(context, name) for name in _PLAIN} | signals


async def _hold(directory, config):
    Path(directory, "holding").touch()
    try:
        while not Path(directory, "go").exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        Path(directory, "draft").write_text(json.dumps(_described(config)))
        Path(directory, "draft").rename(Path(directory, "stopped"))
        raise


async def _leave(directory, context):
    if not context.recovery_count:
        try:
            await context.exit_for_recovery()
        except RuntimeError:
            Path(directory, "holding").touch()
        await context.shutdown.wait()
        await context.exit_for_recovery()


def _texts(state):
    return [message.text for message in state["messages"] if isinstance(message, HumanMessage)]


def _say(value):
    return {"messages": [AIMessage(json.dumps(value))]}


async def _twice(state, config):
    first = interrupt("first?")
    await _hold(_texts(state)[-1].partition(" ")[2], config)
    return _say([first, interrupt("second?")])


_inner = StateGraph(MessagesState).add_node("twice", _twice).add_edge(START, "twice").compile()


async def _desk(state, config):
    verb, _, directory = _texts(state)[-1].partition(" ")
    match verb:
        case "history":
            return _say(_texts(state))
        case "hold":
            await _hold(directory, config)
        case "leave":
            await _leave(directory, config["configurable"]["invocation_context"])
        case "twice":
            return await _twice(state, config)
        case "nested":
            return await _inner.ainvoke(state, config)
        case "fragile":
            raise ValueError(interrupt("sure?"))
    return _say(_described(config))


chat = StateGraph(MessagesState).add_node("desk", _desk).add_edge(START, "desk").compile()


class Form(TypedDict, total=False):
    question: str
    built_in: int
    answer: dict


def _fill(state, config):
    given = config["configurable"]
    answer = {
        "question": interrupt("which?") if state["question"] == "pause" else state["question"],
        "tone": given["tone"],
        "limit": config["recursion_limit"],
        "session": given["session"](),
        "pids": {
            "parse_request": given["parsed_in"],
            "parse_execution_options": given["options_in"],
            "build_runnable_config": given["configured_in"],
            "build_task_runnable_config": given["tasked_in"],
            "build_input": state["built_in"],
            "node": os.getpid(),
        },
    }
    return {"answer": answer}


form = StateGraph(Form).add_node("fill", _fill).add_edge(START, "fill").compile()
