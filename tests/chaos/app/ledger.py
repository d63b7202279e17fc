"""A graph whose state lists all that was applied to it, and whose journal lists all that began."""

import asyncio
import json
import operator
import os
from pathlib import Path
from typing import Annotated, TypedDict

from langgraph.config import get_config, get_stream_writer
from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt
from langgraph_sdk import Priority

from runs.execution import attempt

JOURNAL = Path(os.environ["CHAOS_JOURNAL"])

if os.environ.get("CHAOS_NO_FENCE"):
    attempt._FENCE = "SELECT 1"
if os.environ.get("CHAOS_NO_STOPPING"):
    # A worker that wakes up writes and learns of its loss in either order. This picks the worse.
    attempt.Attempt.stop = lambda self, cause: None


priority = Priority()


@priority.assign
async def assign(ctx):
    """The checker works out a thread's group in the same way."""
    group, rank = (int(digit, 16) % 3 for digit in ctx.thread_id[:2])
    return {"fairness_group": str(group), "priority": rank}


class Turn(TypedDict, total=False):
    turn: str
    asks: bool
    held: bool
    log: Annotated[list, operator.add]


def begin(node):
    configurable = get_config()["configurable"]
    fence = configurable["__pregel_checkpointer"]._writer.fence
    step = {
        "run": configurable["run_id"],
        "node": node,
        "attempt": fence.parameters["fence_attempt"],
    }
    with JOURNAL.open("a") as journal:
        journal.write(json.dumps(step) + "\n")
    return step


def work(node):
    async def run(state):
        step, what = begin(node), f"{state['turn']} {node}"
        get_stream_writer()(what)
        await asyncio.sleep(0.05)
        while state["held"] and (node, step["attempt"]) == ("two", 1):
            if JOURNAL.with_name("release").exists():
                break
            await asyncio.sleep(0.05)
        return {"log": [{"what": what, **step}]}

    return run


def question(node):
    async def run(state):
        step = begin(node)
        answer = interrupt(node)
        await asyncio.sleep(0.05)
        return {"log": [{"what": f"{state['turn']} {node} {answer}", **step}]}

    return run


async def record(state):
    step = begin("record")
    await asyncio.sleep(0.02)
    return {"log": [{"what": f"{state['turn']} record", **step}]}


inner = (
    StateGraph(Turn)
    .add_sequence([("confirm", question("confirm")), ("record", record)])
    .add_edge(START, "confirm")
    .compile()
)


async def in_a_subgraph(state):
    return {"log": (await inner.ainvoke({"turn": state["turn"]}))["log"]}


graph = (
    StateGraph(Turn)
    .add_sequence([("one", work("one")), ("two", work("two"))])
    .add_sequence([("approve", question("approve")), ("confirm", in_a_subgraph)])
    .add_node("three", work("three"))
    .add_edge(START, "one")
    .add_conditional_edges("two", lambda state: "approve" if state["asks"] else "three")
    .add_edge("confirm", "three")
    .add_edge("three", END)
    .compile()
)
