"""Graphs that do what their input says, and wait for a file instead of for the clock."""

import asyncio
import enum
import operator
import time
from collections import deque
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, TypedDict
from uuid import UUID

from langgraph.channels import UntrackedValue
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt
from pydantic import BaseModel


class Script(TypedDict, total=False):
    do: list[dict]
    text: str
    kept: Any
    scratch: Annotated[str, UntrackedValue]
    log: Annotated[list, operator.add]


async def perform(state: Script):
    emit, count, update = get_stream_writer(), 0, {"log": ["done"]}
    for step in state.get("do", []):
        for _ in range(step.get("emit", 0)):
            emit({"n": count, "pad": "x" * step.get("size", 0)})
            count += 1
            await asyncio.sleep(step.get("pause", 0))
        while "gate" in step and not Path(step["gate"]).exists():
            await asyncio.sleep(0.02)
        while "block" in step and not Path(step["block"]).exists():
            time.sleep(0.02)
        if "grow" in step:
            update["text"] = "y" * step["grow"]
        if "hand_to" in step:
            return Command(graph=Command.PARENT, goto=step["hand_to"], update={"text": "handed"})
        if "fail" in step:
            raise ValueError("a\0b\ud800")
    return update


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Point:
    x: int
    colour: Colour


class Place(BaseModel):
    name: str
    at: Point


class Odd(TypedDict, total=False):
    nan: float
    nul: str
    things: dict


def odd(state: Odd):
    things = {
        "place": Place(name="here", at=Point(1, Colour.RED)),
        "when": datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC),
        "id": UUID(int=7),
        "price": Decimal("1.25"),
        "queue": deque([1, 2]),
        "limits": [float("inf"), float("nan")],
        "raw": b"\x00\xff",
    }
    return {"nan": float("nan"), "nul": "a\0b", "things": things}


@dataclass
class Settings:
    tone: str = "plain"


def tone(state: Script, runtime: Runtime[Settings]):
    return {"text": runtime.context.tone}


@entrypoint()
def functional(question: str):
    return [question, interrupt("sure?")]


def single(state, node, context=None):
    return StateGraph(state, context).add_node("act", node).add_edge(START, "act").compile()


script = single(Script, perform)
nested = single(Script, script)
oddities = single(Odd, odd)
contextual = single(Script, tone, Settings)
