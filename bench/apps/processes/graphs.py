"""A graph that computes, and one that waits. Each start of a wait is noted with its time."""

import asyncio
import os
import time
from pathlib import Path
from typing import TypedDict

from langgraph.config import get_config
from langgraph.graph import START, StateGraph

NOTES = Path(os.environ["BENCH_NOTES"])


class State(TypedDict, total=False):
    total: int


def compute(state):
    return {"total": sum(number * number % 7 for number in range(3_000_000))}


async def wait_until_released():
    path = NOTES / get_config()["configurable"]["thread_id"]
    with path.open("a") as notes:
        notes.write(f"{time.time()}\n")
    while not path.with_suffix(".released").exists():
        await asyncio.sleep(0.2)


async def wait(state):
    await wait_until_released()


computes = StateGraph(State).add_node(compute).add_edge(START, "compute").compile()
waits = StateGraph(State).add_node(wait).add_edge(START, "wait").compile()
