"""Graphs in the shapes that real agents have. Their text is random, so none of it compresses."""

import operator
from base64 import b64encode
from functools import cache
from random import Random
from typing import Annotated
from uuid import uuid4

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, MessagesState, StateGraph


def text(length):
    return b64encode(Random().randbytes(length * 3 // 4)).decode()


class Model(BaseChatModel):
    """Calls the tool that `call` gives, if there is one, and then answers in 500 characters."""

    call: object = None

    @property
    def _llm_type(self):
        return "mock"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, *_, **__):
        if self.call and messages[-1].type == "human":
            said = AIMessage("", tool_calls=[{**self.call(), "id": uuid4().hex}])
        else:
            said = AIMessage(text(500))
        return ChatResult(generations=[ChatGeneration(message=said)])


class WithFiles(MessagesState):
    files: Annotated[dict, operator.or_]


def one_node(node, state=MessagesState):
    return StateGraph(state).add_node("reply", node).add_edge(START, "reply").compile()


def reply(state):
    return {"messages": [AIMessage(text(500))]}


def add_file(state):
    return {"files": {f"/notes/{len(state['files'])}.md": text(5000)}}


flat = one_node(reply)
subgraph = one_node(flat)
agent = one_node(create_agent(Model()))
files = one_node(add_file, WithFiles)


@cache
def deep():
    """At each turn it hands a task to a subagent, which writes a file of 5 kB."""
    from deepagents import create_deep_agent

    def delegate():
        return {"name": "task", "args": {"description": text(200), "subagent_type": "writer"}}

    def write():
        return {"name": "write_file", "args": {"file_path": f"/{uuid4()}", "content": text(5000)}}

    writer = {"name": "writer", "description": "Writes.", "system_prompt": "Write."}
    # Told of a large context, it does not start to summarize.
    model = Model(call=delegate, profile={"max_input_tokens": 10**8})
    return create_deep_agent(model, subagents=[{**writer, "model": Model(call=write)}])
