import asyncio
from dataclasses import dataclass

from langchain_core.messages import AIMessage
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel
from typing_extensions import TypedDict


def _single(state, node):
    return StateGraph(state).add_node("act", node).add_edge(START, "act").compile()


class Handle:
    """JSON Schema cannot describe this."""


class Opaque(TypedDict, total=False):
    handle: Handle
    text: str


@dataclass
class Address:
    city: str


class Order(BaseModel):
    address: Address
    sleep: float = 0
    ask: bool = False
    label: str = ""


async def _ship(order: Order):
    await asyncio.sleep(order.sleep)
    return {"label": interrupt("sure?") if order.ask else f"to {order.address.city}"}


@entrypoint()
def double(number: int) -> int:
    return number * 2


def broken(config):
    raise RuntimeError("no graph today")


chat = _single(MessagesState, lambda s: {"messages": [AIMessage(s["messages"][-1].text.upper())]})
opaque = _single(Opaque, lambda state: {"text": state["text"][::-1]})
ship = _single(Order, _ship)
