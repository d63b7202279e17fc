"""Takes an order with the ORM, from one synchronous node and one asynchronous node."""

from typing import TypedDict

from langgraph.graph import START, StateGraph

from shop.models import Order


class State(TypedDict, total=False):
    item: str
    order_id: int
    confirmed_orders: int


def place(state: State) -> State:
    return {"order_id": Order.objects.create(item=state["item"]).pk}


async def confirm(state: State) -> State:
    await Order.objects.filter(pk=state["order_id"]).aupdate(confirmed=True)
    return {"confirmed_orders": await Order.objects.filter(confirmed=True).acount()}


graph = StateGraph(State).add_sequence([place, confirm]).add_edge(START, "place").compile()
