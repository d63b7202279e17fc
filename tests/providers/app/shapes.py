"""Graphs that reach a model in other ways than an agent at the root does."""

import asyncio
import operator
from typing import Annotated, TypedDict

from agents import OPENAI, forecast
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

model = ChatOpenAI(**OPENAI, use_responses_api=False, stream_usage=True)
helper = create_agent(model, [forecast])


def chain(state, *nodes):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0][0])


def answer(state):
    return {"messages": [model.invoke(state["messages"])]}


async def classify(state):
    await model.ainvoke("a label that is never stored")


async def polish(state):
    await model.ainvoke(state["messages"])
    await asyncio.Event().wait()


def never(state):
    raise AssertionError("An edge ran after the stop.")


class Appended(TypedDict):
    messages: Annotated[list, operator.add]


class Replaced(TypedDict):
    messages: list


class Noted(MessagesState):
    note: str


class Question(TypedDict):
    question: str


def delegate():
    async def forecast(city: str) -> str:
        """Asks another agent."""
        return str(await helper.ainvoke({"messages": [f"I am looking into it ~{city}"]}))

    return create_agent(model, [forecast])


nested = chain(MessagesState, ("classify", classify), ("helper", helper))
delegating = delegate()
appended = chain(Appended, ("answer", answer))
replaced = chain(Replaced, ("answer", answer))
polishing = chain(MessagesState, ("polish", polish)).add_conditional_edges("polish", never)
parallel = chain(Noted, ("answer", answer))
parallel.add_node("take_note", lambda state: {"note": "done"}).add_edge(START, "take_note")
no_messages = chain(Question, ("answer", lambda state: model.invoke(state["question"]) and {}))

built_for = []


async def slow_to_rebuild(config):
    """Its second build for a run, which is for the stopped answer, waits for the test."""
    built_for.append(run_id := config["configurable"].get("run_id"))
    if run_id and built_for.count(run_id) == 2:
        await forecast(f"Slow{run_id}")
    return helper
