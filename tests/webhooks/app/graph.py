import asyncio
from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt


class State(TypedDict, total=False):
    text: str
    fail: bool
    ask: bool
    hang: bool
    result: str


async def work(state):
    if state.get("fail"):
        raise ValueError("asked to fail")
    if state.get("ask"):
        interrupt("Go on?")
    if state.get("hang"):
        await asyncio.Event().wait()
    return {"result": f"done: {state.get('text')}"}


graph = StateGraph(State).add_node(work).add_edge(START, "work").compile()
