import asyncio
import ctypes
import operator
import os
import sys
from contextlib import suppress
from typing import Annotated, TypedDict

import mishaps
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.config import get_config
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send, interrupt
from langgraph_sdk import Auth, get_client

auth = Auth()


@auth.authenticate
async def authenticate(headers: dict):
    return headers.get(b"x-user", b"alice").decode()


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    do: str
    clock_ahead: int


def configured(name):
    return get_config()["configurable"][name]


def chain(*nodes, **options):
    graph = StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0][0])
    return graph.compile(**options)


def step(name):
    async def run(state):
        mishaps.note(configured("thread_id"), name)
        await mishaps.moment(configured("run_id"))
        if name == "a" and "clock_ahead" in state:
            mishaps.set_clock_ahead(state["clock_ahead"])
        return {"log": [name]}

    return name, run


def ask(name, *questions):
    async def run(state):
        await mishaps.moment(configured("run_id"))
        return {"log": [f"{each}={interrupt(each)}" for each in questions or [name]]}

    return name, run


async def until_released():
    while not mishaps.is_released(configured("thread_id")):
        await asyncio.sleep(0.05)


def obey(state):
    mishaps.note(configured("thread_id"), "b")
    match state.get("do"):
        case "block":
            mishaps.block(configured("thread_id"))
        case "exit":
            sys.exit(3)
        case "interrupt the keyboard":
            raise KeyboardInterrupt
        case "raise cancelled":
            raise asyncio.CancelledError
        case "kill the worker":
            os._exit(1)
        case "crash once released":
            mishaps.block(configured("thread_id"))
            ctypes.string_at(0)
        case "hold the GIL":
            mishaps.hold_the_gil(configured("thread_id"))
        case str(order) if order.startswith("hoard"):
            mishaps.hoard(int(order.split()[1]))
            mishaps.block(configured("thread_id"))
    return {"log": ["b"]}


async def obey_on_the_loop(state):
    update = obey(state)
    if state.get("do") == "wait":
        await until_released()
    while state.get("do") == "ignore cancels" and not mishaps.is_released(configured("thread_id")):
        with suppress(asyncio.CancelledError):
            await until_released()
    if state.get("do") == "wait for a poisonous child":
        given = {"log": [], "do": "kill the worker"}
        result = await get_client().runs.wait(None, "steps", input=given, raise_error=False)
        return {"log": [result["__error__"]["error"]]}
    if state.get("do") == "name the process":
        await until_released()
        return {"log": [os.getpid()]}
    if state.get("do") == "name the loop":
        await until_released()
        return {"log": [id(asyncio.get_running_loop())]}
    return update


steps = chain(step("a"), ("b", obey_on_the_loop), step("c"))
sync_steps = chain(step("a"), ("b", obey), step("c"))


def made(config):
    match config["configurable"].get("factory"):
        case "raise":
            raise RuntimeError("no such model")
        case "kill the process":
            os._exit(1)
    return steps


def nested(inner):
    return chain(("inner", inner), step("z"))


nested_steps = nested(sync_steps)
line = chain(step("a"), step("b"), step("c"))
questions = chain(ask("p"), ask("q"), step("z"))
two_in_one = chain(ask("both", "p", "q"), step("z"))
nested_questions = nested(chain(step("a"), ask("p"), ask("q"), ask("r")))
nested_two_in_one = nested(chain(ask("both", "p", "q")))
nested_breakpoints = nested(chain(step("a"), step("b"), step("c"), interrupt_before=["b", "c"]))


def side_by_side(*nodes):
    graph = StateGraph(State).add_node(*ask("last"))
    for name, node in nodes:
        graph.add_node(name, node).add_edge(START, name).add_edge(name, "last")
    return graph.compile()


fan = side_by_side(step("a"), step("b"))
parallel_questions = side_by_side(ask("one", "p", "r"), ask("q"))

_with_memory = chain(step("a"), checkpointer=True)


async def _recall(state):
    return {"log": ["+".join((await _with_memory.ainvoke({"log": state["log"][-1:]}))["log"])]}


remembering = chain(("inner", _recall), step("z"))


@task
async def _asking(question):
    return f"{question}={interrupt(question)}"


@entrypoint()
async def functional(_):
    return {"log": [await _asking("p"), await _asking("q")]}


def _pay(state):
    answer = interrupt(f"refund {state.get('do', 5)}?")
    mishaps.note(configured("thread_id"), "paid")
    if answer == "too soon" and not mishaps.is_released(configured("thread_id")):
        raise ConnectionError("the bank is closed")
    return {"log": [answer if answer == "too soon" else answer["decision"]]}


def _second_of_two(state):
    first = interrupt("first")
    return {"log": [first, interrupt("second")["decision"]]}


def _calling(inner, optional=False):
    """A node whose subgraph nothing can find beforehand, as with an agent that is a tool."""
    hidden = {"graph": inner}

    async def call(state):
        if optional and mishaps.is_released(configured("thread_id")):
            return {"log": ["called off"]}
        result = await hidden.get("graph").ainvoke({"do": state.get("do", 5)})
        mishaps.note(configured("thread_id"), "returned")
        return {"log": result["log"]}

    return call


async def _slow(state):
    await until_released()
    return {"log": ["slow"]}


def shaped(config):
    """Asks in the shape that the run names. A file renames its node, as a deploy would."""
    given = config["configurable"]
    renamed = (mishaps.NOTES / f"{given.get('thread_id')}.renamed").exists()
    flat = chain(("confirm" if renamed else "ask", _pay), step("y"))
    return {
        "flat": flat,
        "nested": nested(flat),
        "hidden": nested(_calling(flat)),
        "deep": nested(_calling(nested(flat))),
        "optional": nested(_calling(flat, optional=True)),
        "deep optional": nested(_calling(nested(_calling(flat, optional=True)))),
        "slow after": chain(ask("p"), ("slow", _slow), ask("q")),
        "second": chain(("ask", _second_of_two)),
        "fails later": nested(chain(ask("p"), ("check", lambda state: 1 / 0))),
        "beside": side_by_side(ask("p"), ("slow", _slow)),
        "two beside": side_by_side(ask("both", "p", "q"), ("slow", _slow)),
    }[given.get("shape", "flat")]


def model(state):
    """Like a provider, it refuses a history with a tool call that has no result."""
    messages = state["messages"]
    for index, message in enumerate(messages):
        calls = {call["id"] for call in getattr(message, "tool_calls", [])}
        results = messages[index + 1 : index + 1 + len(calls)]
        if calls != {getattr(each, "tool_call_id", None) for each in results}:
            raise ValueError("a tool call has no result")
    last = messages[-1]
    names = last.content.split()[1:] if isinstance(last, HumanMessage) else []
    calls = [{"id": name, "name": name, "args": {}} for name in names]
    return {"messages": [AIMessage("calling" if calls else "done", tool_calls=calls)]}


async def tool(call):
    mishaps.note(configured("thread_id"), call["name"])
    if call["name"] == "slow":
        await until_released()
    if call["name"] == "broken":
        raise RuntimeError("the tool broke")
    result = interrupt("may I?") if call["name"] == "asking" else "result"
    return {"messages": [ToolMessage(result, tool_call_id=call["id"])]}


tools = (
    StateGraph(MessagesState)
    .add_node(model)
    .add_node(tool)
    .add_edge(START, "model")
    .add_conditional_edges(
        "model", lambda s: [Send("tool", c) for c in s["messages"][-1].tool_calls]
    )
    .add_edge("tool", "model")
    .compile()
)
