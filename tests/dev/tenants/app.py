"""A project with several tenants, for the pytest plugin to serve."""

import asyncio
import os
from contextlib import asynccontextmanager

from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph_sdk import Auth
from langgraph_sdk.cache import cache_get, cache_set
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    assert authorization == "Bearer right"
    return "signed-in"


@auth.on
async def own_things_only(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}


async def note(state, config):
    if state.get("fail"):
        raise ValueError("the teapot broke")
    cached = await cache_get("seen")
    await cache_set("seen", True)
    await get_store().aput(("notes",), "last", {})
    while state.get("forever"):
        await get_store().aput(("notes",), "again", {})
        await asyncio.sleep(0.01)
    user = config["configurable"]["langgraph_auth_user"]
    return {"team": user.get("team"), "cached": cached, "mood": os.environ["MOOD"]}


graph = StateGraph(dict).add_node(note).add_edge(START, "note").compile()


@asynccontextmanager
async def seeding(app):
    await get_store().aput(("notes",), "seed", {"from": "lifespan"})
    yield


def who(request):
    return JSONResponse({"identity": request.user.identity, "headers": sorted(request.headers)})


app = Starlette(routes=[Route("/who", who)], lifespan=seeding)
