"""Graphs that report what the server gave them."""

import operator
from dataclasses import asdict, dataclass
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config, get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt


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
