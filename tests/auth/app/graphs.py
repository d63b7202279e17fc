import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypedDict

from langchain_core.language_models import GenericFakeChatModel
from langgraph.graph import START, StateGraph
from langgraph_sdk import get_client
from web import app


class State(TypedDict, total=False):
    messages: list
    given: Any
    result: Any


def single(node):
    return StateGraph(State).add_node("act", node).add_edge(START, "act").compile()


async def _probe(state, config, runtime):
    values = config["configurable"]
    await GenericFakeChatModel(messages=iter(["hello"])).ainvoke("hi")
    shown = {k: v for k, v in values.items() if isinstance(v, str | list) and "token" not in k}
    secrets = [values["langgraph_auth_user"].get("access_token"), values.get("x-user-token")]
    return {
        "result": {
            "configurable": shown,
            "context": runtime.context,
            "secret_lengths": [len(secret or "") for secret in secrets],
            "pool": app.state.pool,
        }
    }


async def _ticks(state, runtime):
    """Goes on until it is cancelled."""
    while True:
        runtime.stream_writer("tick")
        await asyncio.sleep(0.05)


async def _relay(state):
    """Reads a run that never ends, which a buffering transport could not, and hangs up."""
    parts = get_client().runs.stream(
        state["given"], "ticks", input={}, stream_mode="custom", on_disconnect="cancel"
    )
    async for part in parts:
        if part.event == "custom":
            await parts.aclose()
            return {"result": [part.data, await get_client().http.get("/hello")]}
    return {}


def _detached(state):
    def count():
        return asyncio.run(get_client().threads.count())

    if state["given"] == "same thread":
        return {"result": count()}
    with ThreadPoolExecutor() as pool:
        return {"result": pool.submit(count).result()}


probe, ticks, relay, detached = map(single, (_probe, _ticks, _relay, _detached))
