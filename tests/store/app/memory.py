import asyncio
import os
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.store.memory import InMemoryStore

WORDS = ["cat", "dog", "fish", "tea"]


async def embed(texts):
    """An axis for each known word. The text `wait <file>` waits for that file to be removed."""
    for text in texts:
        if text == "fail":
            raise RuntimeError("the provider is down")
        if text.startswith("wait "):
            (gate := Path(text.removeprefix("wait "))).touch()
            while gate.exists():
                await asyncio.sleep(0.05)
    padding = [0.01] * int(os.environ.get("PADDING", 1))
    return [[text.count(word) for word in WORDS] + padding for text in texts]


@asynccontextmanager
async def custom_store():
    store = InMemoryStore()
    await store.aput(("seeded",), "k", {"text": "from the start"})
    yield store
    print("the custom store was closed")


class Notes(TypedDict, total=False):
    namespace: list[str]
    save: dict[str, str]
    values: dict[str, Any]
    query: str
    found: list[str]


async def take_notes(state: Notes, runtime: Runtime):
    namespace = tuple(state["namespace"])
    for key, text in state.get("save", {}).items():
        runtime.store.put(namespace, key, {"text": text})  # On the event loop's own thread.
    for key, value in state.get("values", {}).items():
        await runtime.store.aput(namespace, key, value)
    found = await runtime.store.asearch(namespace, query=state.get("query"))
    return {"found": [item.key for item in found]}


notes = StateGraph(Notes).add_node(take_notes).add_edge(START, "take_notes").compile()
