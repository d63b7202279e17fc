"""Graphs that report what the server gave them."""

import asyncio
import operator
from dataclasses import asdict, dataclass
from typing import Annotated, Any, TypedDict

import httpx
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config, get_store
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.types import interrupt
from langgraph_sdk import get_client, get_sync_client


@dataclass
class Context:
    user_id: str = "nobody"
    tone: str = "plain"


class Seen(TypedDict, total=False):
    seen: Any
    log: Annotated[list, operator.add]


def line(state, *nodes, **schemas):
    return StateGraph(state, **schemas).add_sequence(nodes).add_edge(START, nodes[0].__name__)


def plain(config):
    configurable = {
        key: value
        for key, value in config["configurable"].items()
        if not key.startswith("__pregel")
    }
    return {**config, "configurable": configurable, "metadata": dict(config["metadata"])}


def look(state, config: RunnableConfig, runtime: Runtime[Context]):
    return {"seen": plain(config) | {"callbacks": None, "context": asdict(runtime.context)}}


witness = line(Seen, look, context_schema=Context).compile()


def make(config):
    """Leaves its config in the store, under the purpose that it was called for."""
    given = config["configurable"]
    purpose = "run" if given["__is_for_execution__"] else "other"
    get_store().put(("factory", given["assistant_id"]), purpose, plain(get_config()))
    assert get_config() == config
    return witness


def make_for_tenant(config):
    def serve(state):
        if state.get("seen") == "fail":
            raise ValueError("Out of stock")
        return {"seen": tenant}

    tenant = config["configurable"]["x-tenant"]
    return line(Seen, serve).compile()


def make_bound(config):
    def first(state):
        return {"log": ["first"]}

    def second(state):
        return {"log": ["second"], "seen": interrupt("Go on?")}

    return line(Seen, first, second).compile().with_config(config)


def make_limited(config):
    if limit := config["configurable"].get("limit"):
        config["recursion_limit"] = limit
    return witness.with_config(recursion_limit=7)


def ask(state):
    return {"messages": [AIMessage(f"You said {interrupt('Sure?')}")]}


asking = line(MessagesState, ask).compile()


def count(state):
    return {"log": ["step"]}


counting = (
    line(Seen, count)
    .add_conditional_edges("count", lambda state: "count" if len(state["log"]) < 30 else END)
    .compile()
)


def greet(state):
    return {"messages": [AIMessage("Hello")]}


nested = (
    StateGraph(MessagesState)
    .add_node("inner", line(MessagesState, greet).compile())
    .add_edge(START, "inner")
    .compile()
)


class Answer(TypedDict, total=False):
    answer: str


class Working(Answer, total=False):
    question: str
    scratch: str


def think(state):
    return {"scratch": "PRIVATE", "question": state["question"]}


def check(state):
    if state["question"] == "pause":
        interrupt("Sure?")


def answer(state):
    return {"scratch": "PRIVATE too", "answer": "42"}


private = (
    StateGraph(Working, output_schema=Answer)
    .add_sequence([think, ("inner", line(Working, check, output_schema=Answer).compile()), answer])
    .add_edge(START, "think")
    .compile()
)


def make_private(config):
    return private


def begin(state):
    return {}


async def choose(state, config: RunnableConfig, store: BaseStore, runtime: Runtime[Context]):
    ways = await store.aget(("routes",), str(config["configurable"]["thread_id"]))
    return ways.value[runtime.context.tone] if ways else END


routed = (
    line(Seen, begin, context_schema=Context)
    .add_node("plain_way", begin)
    .add_node("warm_way", begin)
    .add_conditional_edges("begin", choose)
    .compile()
)


async def call_the_server(state, config: RunnableConfig):
    """Starts a run of this graph on a thread, its own by default, in the way that it is told."""
    if not (told := state.get("seen")):
        return {"log": ["called"]}
    url, given = config["metadata"]["langgraph_api_url"], {"seen": None}
    thread_id = told.get("thread_id", config["configurable"]["thread_id"])
    runs = get_client(url=url).runs
    match told["way"]:
        case "remote graph":
            await RemoteGraph("caller", url=url).ainvoke(given, config)
        case "remote graph in process":
            await RemoteGraph("caller", client=get_client()).ainvoke(given, config)
        case "sync client":
            wait = get_sync_client(url=url).runs.wait
            await asyncio.to_thread(wait, thread_id, "caller", input=given)
        case "wait":
            await runs.wait(thread_id, "caller", input=given)
        case "join itself":
            await runs.join(thread_id, config["configurable"]["run_id"])
        case way:
            run_id = (await runs.create(thread_id, "caller", input=given))["run_id"]
            if way == "create":
                return {"seen": run_id}
            if way == "join":
                await runs.join(thread_id, run_id)
            else:
                [part async for part in runs.join_stream(thread_id, run_id)]
    return {"seen": "returned"}


async def call(state, config: RunnableConfig):
    try:
        return await call_the_server(state, config)
    except httpx.HTTPStatusError as error:
        # For `wait` and `join`, the SDK puts the server's reason in a note on the exception.
        raise RuntimeError(error, *getattr(error, "__notes__", ())) from None


caller = line(Seen, call).compile()
