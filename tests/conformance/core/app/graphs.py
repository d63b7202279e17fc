"""Deterministic graphs that the conformance suite and the benchmark run. None needs a model key."""

import asyncio
import operator
import re
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_store, get_stream_writer
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import interrupt


class Parrot(BaseChatModel):
    """Answers "echo: <last message>", a word per token, or `tokens` numbered tokens."""

    tokens: int = 0
    delay: float = 0.0

    @property
    def _llm_type(self) -> str:
        return "parrot"

    def _pieces(self, messages: list[BaseMessage]) -> list[str]:
        if self.tokens:
            return [f"t{i} " for i in range(self.tokens)]
        return re.findall(r"\S+\s*", f"echo: {messages[-1].text}")

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        reply = AIMessage("".join(self._pieces(messages)))
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _astream(
        self, messages: list[BaseMessage], *_: Any, **__: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        for piece in self._pieces(messages):
            if self.delay:
                await asyncio.sleep(self.delay)
            yield ChatGenerationChunk(message=AIMessageChunk(piece))


def _single(state: type, name: str, node: Any) -> Any:
    return StateGraph(state).add_node(name, node).add_edge(START, name).compile()


async def _reply(state: MessagesState) -> dict[str, Any]:
    return {"messages": [AIMessage(f"echo: {state['messages'][-1].text}")]}


async def _model(state: MessagesState, config: RunnableConfig) -> dict[str, Any]:
    knobs = config["configurable"]
    model = Parrot(tokens=knobs.get("tokens", 0), delay=knobs.get("token_delay", 0.0))
    return {"messages": [await model.ainvoke(state["messages"])]}


class Steps(TypedDict, total=False):
    label: str
    delay: float
    log: Annotated[list[str], operator.add]


def _step(name: str) -> Any:
    async def step(state: Steps) -> Steps:
        get_stream_writer()({"entered": name})
        await asyncio.sleep(state.get("delay", 0))
        return {"log": [f"{state.get('label', 'run')}:{name}"]}

    return step


def _blocking(state: Steps) -> Steps:
    time.sleep(state.get("delay", 0))
    return {"log": ["blocking"]}


class Approval(TypedDict, total=False):
    request: str
    answer: Any
    outcome: str


async def _ask(state: Approval) -> Approval:
    return {"answer": interrupt({"approve": state.get("request")})}


async def _act(state: Approval) -> Approval:
    return {"outcome": f"{state.get('request')} -> {state['answer']}"}


async def _fail(state: Steps) -> Steps:
    raise ValueError(f"boom {state.get('label', '')}".strip())


class Probe(TypedDict, total=False):
    keys: list[str]
    seen: dict[str, Any]


async def _probe(state: Probe, config: RunnableConfig) -> Probe:
    return {"seen": {key: config["configurable"].get(key) for key in state.get("keys", [])}}


class Memory(TypedDict, total=False):
    user: str
    remember: str
    recalled: list[str]


async def _memory(state: Memory) -> Memory:
    store, namespace = get_store(), ("memories", state["user"])
    if fact := state.get("remember"):
        await store.aput(namespace, fact, {"text": fact})
    return {"recalled": sorted(item.key for item in await store.asearch(namespace))}


echo = _single(MessagesState, "reply", _reply)
chat = _single(MessagesState, "model", _model)
blocking = _single(Steps, "blocking", _blocking)
probe = _single(Probe, "probe", _probe)
memory = _single(Memory, "memory", _memory)
steps = (
    StateGraph(Steps)
    .add_sequence([(name, _step(name)) for name in ("one", "two", "three")])
    .add_edge(START, "one")
    .compile()
)
approval = (
    StateGraph(Approval)
    .add_sequence([("ask", _ask), ("act", _act)])
    .add_edge(START, "ask")
    .compile()
)
failing = (
    StateGraph(Steps)
    .add_sequence([("one", _step("one")), ("fail", _fail)])
    .add_edge(START, "one")
    .compile()
)
nested = (
    StateGraph(Approval)
    .add_node("inner", approval)
    .add_edge(START, "inner")
    .add_edge("inner", END)
    .compile()
)
