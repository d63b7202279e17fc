"""Graphs that leave what a user says in every place that a graph can."""

import asyncio
import json
import time
from pathlib import Path
from urllib.parse import unquote
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from langgraph_sdk import Auth, get_client
from langgraph_sdk.cache import cache_set

print("The shop is loaded.")
auth = Auth()


@auth.authenticate
async def authenticate(headers):
    return {"identity": unquote(headers[b"x-user"].decode()), "pass": "secret-of-the-account"}


async def embed(texts):
    return [[len(text), 1] for text in texts]


class Echo(BaseChatModel):
    @property
    def _llm_type(self):
        return "echo"

    def _generate(self, messages, *_, **__):
        usage = {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18}
        reply = AIMessage(f"You said {messages[-1].content}", usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def graph_of(node, name="only"):
    return StateGraph(MessagesState).add_node(name, node).add_edge(START, name).compile()


def label(config):
    return config["configurable"]["langgraph_auth_user_id"].replace(".", "_")


async def answer(state, config, runtime: Runtime):
    text = state["messages"][-1].content[:100]
    await runtime.store.aput((label(config), "notes"), uuid4().hex, {"text": text})
    await cache_set(text, text)
    return {"messages": [await Echo().ainvoke(state["messages"])]}


def ask(state):
    return {"messages": [str(interrupt(state["messages"][-1].content))]}


def fail(state):
    raise ValueError(state["messages"][-1].content)


def linger(state, config, runtime: Runtime):
    """Nothing can stop a synchronous node. This one goes on once its gate has been removed."""
    text, gate = state["messages"][-1].content, Path(config["configurable"]["gate"])
    gate.touch()
    while gate.exists():
        time.sleep(0.02)
    refused = []
    for name, write in {
        "store": lambda: runtime.store.put((label(config),), "late", {"text": text}),
        "client": lambda: asyncio.run(get_client().threads.create(metadata={"note": text})),
        "cache": lambda: asyncio.run(cache_set("late", text)),
        "model": lambda: Echo().invoke(text),
        "stream": lambda: runtime.stream_writer(text),
    }.items():
        try:
            write()
        except Exception as error:
            refused += [name] * ("has been erased" in str(error))
    gate.with_suffix(".tmp").write_text(json.dumps(refused))
    gate.with_suffix(".tmp").rename(gate.with_suffix(".done"))
    return {"messages": [text]}


chat = graph_of(graph_of(answer), "inner")
asks, fails, lingers = graph_of(ask), graph_of(fail), graph_of(linger)
