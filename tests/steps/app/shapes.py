"""Graphs in many shapes around one model, which the run's context names."""

import asyncio
import json
import os
from functools import cache
from uuid import uuid4

import httpx
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool, tool
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import RetryPolicy, interrupt
from pydantic import BaseModel

URL = os.environ["MOCK_PROVIDER_URL"]


class Scripted(BaseChatModel):
    """Behaves like the mock provider, with no client. Every LangChain version can run it."""

    model: str = "home-made"
    reports_usage: bool = True

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, *_, **__):
        first, *cities = str(messages[-1].content).split()
        calls = [{"name": "forecast", "args": {"city": c}, "id": uuid4().hex} for c in cities]
        usage = {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18}
        reply = AIMessage(
            "Done",
            tool_calls=calls if first == "weather" else [],
            usage_metadata=usage if self.reports_usage else None,
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])


class Router(Scripted):
    """Passes on another model's reply, usage and all."""

    def _generate(self, messages, *_, **__):
        return ChatResult(generations=[ChatGeneration(message=Scripted().invoke(messages))])


@cache
def named(name):
    client = {"api_key": "test", "max_retries": 0}
    if name.startswith("openai"):
        from langchain_openai import ChatOpenAI

        api = {"use_responses_api": name == "openai_responses", "stream_usage": True}
        return ChatOpenAI(model="gpt-5", base_url=f"{URL}/v1", **api, **client)
    if name == "anthropic":
        from langchain_anthropic import ChatAnthropic

        thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 4096}
        return ChatAnthropic(model="claude-sonnet-4-5", base_url=URL, **thinking, **client)
    special = {
        "router": Router(model="router"),
        "silent": Scripted(model="silent", reports_usage=False),
        "caching": Scripted(cache=InMemoryCache()),
    }
    return special.get(name) or Scripted(model=name)


def model_of(config):
    return named(config["configurable"].get("model", "home-made"))


def chain(**nodes):
    builder, last = StateGraph(MessagesState), START
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(last, last := name)
    return builder.compile()


async def forecast(city: str) -> str:
    """Gives the weather in a city."""
    if city == "Private":
        return interrupt("May I look?")
    if city == "Nowhere":
        look_up(city)
    async with httpx.AsyncClient(timeout=90, verify=False) as http:
        return (await http.post(f"{URL}/forecast", json={"city": city})).json()


def look_up(city):
    try:
        return json.loads(city)
    except ValueError as error:
        raise LookupError(f"<b>{city}</b> is on no map") from error


def blocking_forecast(city: str) -> str:
    """Gives the weather in a city."""
    return httpx.post(f"{URL}/forecast", json={"city": city}, timeout=90, verify=False).json()


def agent(config):
    return create_agent(model_of(config), [forecast])


def nested(config):
    return chain(research=agent(config))


def delegating(config):
    """Its tool hands the work to another agent."""

    @tool("forecast")
    async def delegate(city: str) -> str:
        """Gives the weather in a city."""
        said = await agent(config).ainvoke({"messages": [("user", f"weather {city}")]})
        return said["messages"][-1].text

    return create_agent(model_of(config), [delegate])


def blocking(config):
    """A synchronous node runs a whole agent."""
    inner = create_agent(
        model_of(config), [StructuredTool.from_function(blocking_forecast, name="forecast")]
    )
    return chain(work=lambda state: inner.invoke(state))


def functional(config):
    @task
    async def draft(text):
        return (await model_of(config).ainvoke(text)).text

    @entrypoint()
    async def write(given):
        return await asyncio.gather(draft("one"), draft("two"))

    return write


def late(config):
    """A synchronous node that calls the model once its forecast has come."""

    def work(state):
        blocking_forecast(state["messages"][-1].content)
        return {"messages": [model_of(config).invoke("hello")]}

    return chain(work=work)


def direct(config):
    """Calls the model twice, and hides the second call from the graph's callbacks."""

    async def reply(state):
        await model_of(config).ainvoke("hello")
        return {"messages": [await model_of(config).ainvoke("hello", {"callbacks": []})]}

    return chain(reply=reply)


class Verdict(BaseModel):
    guilty: bool


def structured(config):
    """Asks for JSON, which the mock never gives, and keeps the error from its client."""

    async def judge(state):
        try:
            await model_of(config).with_structured_output(Verdict).ainvoke("hello")
        except ValueError:
            return {"messages": [AIMessage("Try again later")]}

    return chain(judge=judge)


def by_itself(config):
    """A synchronous node that waits for one forecast, and then calls a tool for another."""

    def work(state):
        city = state["messages"][-1].content
        blocking_forecast(city)
        StructuredTool.from_function(blocking_forecast, name="forecast").invoke(f"{city}2")

    return chain(work=work)


built_for = []


async def slow_to_rebuild(config):
    """Its second build for a run, which is for the stopped answer, waits for the test."""
    built_for.append(run_id := config["configurable"].get("run_id"))
    if run_id and built_for.count(run_id) == 2:
        await forecast(f"Slow{run_id}")
    return agent(config)


def chatty(config):
    """Talks until the thread has ten replies, and waits for a forecast before the fourth."""
    model, guard = model_of(config), config["configurable"].get("guard")
    if guard == "wrappers":
        model = model.with_retry().with_fallbacks([model])

    async def talk(state):
        if len(state["messages"]) == 4:
            await forecast(state["messages"][0].content)
        try:
            return {"messages": [await model.ainvoke("hello")]}
        except BaseException:
            if guard != "except":
                raise
            return {"messages": [AIMessage("Sorry")]}

    builder = StateGraph(MessagesState).add_node(talk, retry_policy=RetryPolicy(retry_on=Exception))
    builder.add_conditional_edges("talk", lambda s: END if len(s["messages"]) > 10 else "talk")
    return builder.add_edge(START, "talk").compile()


def nested_chatty(config):
    return chain(outer=chatty(config))
