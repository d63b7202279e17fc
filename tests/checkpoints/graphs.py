"""Small graphs for tests that drive a saver in process."""

import operator
from random import Random
from typing import Annotated, TypedDict
from uuid import uuid4

from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Send, interrupt

from threads.checkpoints.api import Fence, for_run
from threads.checkpoints.saver import Saver


def new_thread():
    return {"configurable": {"thread_id": str(uuid4())}}


def thread_of(config):
    return config["configurable"]["thread_id"]


def run_saver(run_id=None):
    return for_run(Fence(run_id or uuid4(), "SELECT 1", {}))


def put(saver, config, **values):
    versions = {channel: saver.get_next_version(None, None) for channel in values}
    checkpoint = {**empty_checkpoint(), "channel_values": values, "channel_versions": versions}
    return saver.put(config, checkpoint, {}, versions)


def chain(state, *nodes):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__)


def echo(state):
    return {"messages": [AIMessage(state["messages"][-1].content)]}


ECHO = chain(MessagesState, echo)


def extended(value, writes):
    return [*value, *(element for write in writes for element in write)]


def merged(files, update):
    return {name: file for name, file in (files | update).items() if file is not None}


def prose(seed, length):
    return Random(seed).randbytes(length // 2).hex()


class Everything(TypedDict, total=False):
    action: str
    turn: int
    messages: Annotated[list, add_messages]
    transcript: Annotated[list, TranscriptChannel]
    often: Annotated[list, DeltaChannel(extended, snapshot_frequency=3)]
    seldom: Annotated[list, DeltaChannel(extended, snapshot_frequency=1000)]
    numbers: Annotated[list, operator.add]
    records: list
    document: dict
    files: Annotated[dict, merged]


def act(state: Everything):
    turn, action = state["turn"], state["action"]
    update = {"often": [{"turn": turn}], "numbers": [turn] * 25}
    for channel in ("messages", "transcript"):
        held = state.get(channel) or []
        chosen = held[turn % len(held)].id if held else None
        if action == "edit" and held:
            update[channel] = [AIMessage(f"edited in {turn}", id=chosen)]
        elif action == "remove" and held:
            update[channel] = [RemoveMessage(id=chosen)]
        else:
            update[channel] = [AIMessage(f"answer {turn}", id=f"{turn}-{len(held)}")]
    records = state.get("records", [])
    if action == "shuffle":
        update["records"] = records[::-1][: turn % 7]
    else:
        update["records"] = [*records, {"same": "x" * 100}, {"turn": turn}]
    if action == "document":
        update["document"] = {
            "text": prose(0, turn * 2000),
            "nothing": None,
            "inside": {"log": [{"line": prose(n, 400)} for n in range(turn * 2)]},
            "counts": {f"n{n}": n for n in range(turn * 10)},
        }
    update["files"] = {f"{turn}.{n}": {"text": prose(turn, 150)} for n in range(3)}
    if action in ("edit", "remove"):
        update["files"][f"{turn // 2}.0"] = {"text": "edited"} if action == "edit" else None
    return update


def route(state: Everything):
    if state["action"] == "fan":
        return [Send("leaf", {**state, "turn": state["turn"] * 10 + n}) for n in range(3)]
    return {"ask": "ask", "nest": "child", "recall": "keeper"}.get(state["action"], "finish")


def leaf(state):
    return {"seldom": [state["turn"]], "often": [state["turn"]]}


def ask(state):
    return {"seldom": [interrupt("first"), interrupt("second")]}


def finish(state: Everything):
    return {"seldom": [f"finished {state['turn']}"]}


class Inner(TypedDict, total=False):
    turn: int
    messages: Annotated[list, add_messages]
    files: Annotated[dict, merged]


class Memory(Inner):
    notes: Annotated[list, operator.add]


def recall(state: Memory):
    count = len(state["notes"])
    return {"notes": [{"note": prose(count, 200)}], "files": {"recalled": count}}


def think(state: Inner):
    return {"messages": [AIMessage("inner", id=f"inner-{state['turn']}")]}


def confirm(state: Inner):
    return {"messages": [AIMessage(interrupt("sure?"), id=f"confirmed-{state['turn']}")]}


EVERYTHING = (
    chain(Everything, act)
    .add_node(leaf)
    .add_node(ask)
    .add_node(finish)
    .add_node("child", chain(Inner, think, confirm).compile())
    .add_node("keeper", chain(Memory, recall).compile(checkpointer=True))
    .add_conditional_edges("act", route)
    .add_edge("child", "finish")
)


class Deltas(TypedDict):
    turn: int
    often: Annotated[list, DeltaChannel(extended, snapshot_frequency=3)]
    seldom: Annotated[list, DeltaChannel(extended, snapshot_frequency=1000)]


DELTAS = chain(Deltas, leaf, ask)

TABLES = ("checkpoints_checkpoint", "checkpoints_shareditem", "checkpoints_write")


def rows_of(sql, config):
    query = "SELECT count(*) FROM {} WHERE thread_id = %s"
    return [sql.execute(query.format(name), [thread_of(config)]).fetchone()[0] for name in TABLES]


def say(config, text, saver=None):
    return ECHO.compile(saver or run_saver()).invoke({"messages": [("user", text)]}, config)


def heard(config):
    state = ECHO.compile(Saver()).get_state(config)
    return [message.content for message in state.values.get("messages", [])]
