"""Uses the cache from each place where an app's code runs."""

import asyncio
import os
from datetime import timedelta
from typing import Any, TypedDict

import langgraph_sdk.cache
from langgraph.graph import START, StateGraph
from langgraph_sdk import Auth
from langgraph_sdk.cache import cache_get, cache_set, swr
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

auth = Auth()


@auth.authenticate
async def authenticate(headers):
    await cache_set("auth", os.getpid())
    return "carol"


async def process_id():
    return os.getpid()


async def seen():
    loaded = await swr("loaded", process_id, fresh_for=timedelta(hours=1))
    found = {key: await cache_get(key) for key in ("auth", "factory", "node", "sync node")}
    return {**found, "loaded": [loaded.value, loaded.status]}


class State(TypedDict):
    seen: Any


def sync_node(state):
    asyncio.run(langgraph_sdk.cache.cache_set("sync node", os.getpid()))


async def node(state):
    await cache_set("node", os.getpid())
    return {"seen": await seen()}


async def make_graph(config):
    await cache_set("factory", os.getpid())
    return StateGraph(State).add_sequence([sync_node, node]).add_edge(START, "sync_node").compile()


async def show(request):
    return JSONResponse(await seen())


app = Starlette(routes=[Route("/seen", show)])
