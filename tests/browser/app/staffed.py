"""Graphs that give staff something to do."""

import asyncio
from typing import Any, Literal

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import tool
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from langgraph_sdk import Auth
from scripted_model import ScriptedModel
from typing_extensions import TypedDict

auth = Auth()


@auth.authenticate
async def authenticate(headers):
    return {"identity": headers.get(b"x-user", b"carol").decode(), "pass": "users-own-secret"}


@tool
async def look_up_order(order_id: int) -> str:
    """Never ends for order 0."""
    if order_id == 0:
        await asyncio.Event().wait()
    return f"Order {order_id} is a teapot, delivered on Monday."


@tool
def refund_order(order_id: int) -> str:
    """Pay an order back."""
    return f"Order {order_id} is refunded."


def agent(allowed, **options):
    approval = HumanInTheLoopMiddleware({"refund_order": allowed}, **options)
    return create_agent(ScriptedModel(), [look_up_order, refund_order], middleware=[approval])


support = agent(True)
per_call = agent({"allowed_decisions": ["approve", "reject"]}, interrupt_mode="per_call")


class State(MessagesState):
    answers: Any
    seen: Any


def ask(state, config):
    answers = [interrupt("Which colour?"), interrupt({"confirm": "<b>Sure?</b>"})]
    given = config["configurable"]
    return {"answers": answers, "seen": [given["langgraph_auth_user_id"], given.get("tone")]}


asks = StateGraph(State).add_node(ask).add_edge(START, "ask").compile()

tried = set()


def fail_once(state, config):
    if (thread_id := config["configurable"]["thread_id"]) not in tried:
        tried.add(thread_id)
        raise RuntimeError("The supplier is down.")
    return {"seen": config["configurable"]["langgraph_auth_user_id"]}


flaky = StateGraph(State).add_node(fail_once).add_edge(START, "fail_once").compile()


class Sum(TypedDict):
    number: int
    negate: bool | None
    unit: Literal["g", "kg"]
    extras: list[int]


class Quotient(TypedDict):
    quotient: int
    is_large: bool


class Division(Sum, Quotient):
    pass


class Divisor(TypedDict):
    divisor: int


def divide(state: Division, runtime: Runtime[Divisor]):
    quotient = state["number"] // (runtime.context or {}).get("divisor", 10)
    return {"quotient": quotient, "is_large": quotient > 9}


divides = StateGraph(Division, Divisor, input_schema=Sum, output_schema=Quotient)
divides = divides.add_node(divide).add_edge(START, "divide").compile()


@entrypoint()
def is_odd(number: int) -> bool:
    return number % 2 == 1
