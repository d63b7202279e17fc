import asyncio
import operator
import os
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, ChatMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.stream import StreamChannel, StreamTransformer
from langgraph.types import interrupt


@tool
def add(a: int, b: int) -> int:
    """Add."""
    return a + b


class Counts(StreamTransformer):
    def init(self):
        self.channel = StreamChannel("counts")
        return {"counts": self.channel}

    def process(self, event):
        if event["method"] == "values":
            self.channel.push(len(event["params"]["data"]["messages"]))
        return True


def _plan(state):
    call = {"id": "call-1", "name": "add", "args": {"a": 1, "b": 2}}
    return {"messages": [AIMessage("", tool_calls=[call])]}


def _report(state):
    return {"messages": [AIMessage(f"It is {state['messages'][-1].text}")]}


def _speak_in_roles(state):
    roles = ("assistant", "critic")
    return {"messages": [ChatMessage(f"I am the {role}", role=role) for role in roles]}


class Log(TypedDict, total=False):
    marker: str
    log: Annotated[list, operator.add]


def _asks(name):
    return lambda state: {"log": [[name, interrupt(name)]]}


async def _hang_once(state):
    marker = Path(state["marker"])
    if not marker.exists():
        marker.write_text(str(os.getpid()))
        await asyncio.sleep(600)
    return {"log": ["survived"]}


agent = (
    StateGraph(MessagesState)
    .add_sequence([("plan", _plan), ("tools", ToolNode([add])), ("report", _report)])
    .add_edge(START, "plan")
    .compile(transformers=[Counts])
)
roles = StateGraph(MessagesState).add_node("speak", _speak_in_roles).add_edge(START, "speak")
crashy = StateGraph(Log).add_node("hang", _hang_once).add_edge(START, "hang")
pair = StateGraph(Log)
for _name in ("left", "right"):
    pair.add_node(_name, _asks(_name)).add_edge(START, _name)
