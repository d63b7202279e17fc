"""Graphs that the tests run on the stock savers, and that the server then serves."""

import operator
from typing import Annotated, Any, TypedDict
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send, interrupt
from pydantic import BaseModel


class Order(BaseModel):
    number: int


def extended(log, updates):
    return [*log, *(entry for update in updates for entry in update)]


class Chat(MessagesState):
    log: Annotated[list, DeltaChannel(extended, snapshot_frequency=3)]
    order: Order
    extra: Any


def greet(state):
    return {"log": [state["messages"][-1].content], "order": Order(number=len(state["messages"]))}


def prepare(state):
    return {"messages": [AIMessage("Let me see.")]}


def decide(state, config):
    said = state["messages"][-2].content
    if said == "fail":
        raise ValueError("It broke")
    answers = [interrupt(f"May I {word}?") for word in said.split() if word in ("pay", "ship")]
    user = config["configurable"].get("user_id")
    return {"messages": [AIMessage(f"{said}: {answers} for {user}")]}


def close(state):
    return {"log": [f"order {state['order'].number}"]}


def chain(state, *nodes):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0][0]).compile()


inner = chain(MessagesState, ("prepare", prepare), ("decide", decide))
nested = chain(Chat, ("greet", greet), ("desk", inner), ("close", close))


class Fan(TypedDict):
    words: list[str]
    done: Annotated[list, operator.add]


def handle(word):
    return {"done": [interrupt(word) if word == "ask" else f"{word} {uuid4()}"]}


fanning = (
    StateGraph(Fan)
    .add_node("handle", handle)
    .add_conditional_edges(START, lambda state: [Send("handle", w) for w in state["words"]])
    .compile()
)


class Model(BaseChatModel):
    @property
    def _llm_type(self):
        return "mock"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, *_, **__):
        said = AIMessage(f"Done: {messages[-1].content}")
        if messages[-1].type == "human":
            call = {"name": "refund", "args": {"what": messages[-1].content}, "id": uuid4().hex}
            said = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=said)])


def refund(what: str) -> str:
    """Refunds something."""
    return f"refunded {what}"


agent = create_agent(Model(), [refund], middleware=[HumanInTheLoopMiddleware({"refund": True})])
