"""Handlers that leave what they were given in the store. A token is the identity."""

import json

from langgraph.config import get_store
from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization, path_params):
    return {"identity": authorization, "path_params": path_params}


@auth.on
async def record(ctx, value):
    given = json.loads(json.dumps(value, default=str))
    await get_store().aput(("asked", ctx.user.identity), f"{ctx.resource}.{ctx.action}", given)


@auth.on.threads.create_run
async def create_run(ctx, value):
    await record(ctx, value)
    configurable = value["kwargs"]["config"]["configurable"]
    if tenant := configurable.get("x-tenant"):
        configurable["x-tenant"] = tenant.lower()


@auth.on.threads.read
async def read(ctx, value):
    return {"owner": ctx.user.identity}


@auth.on.store
async def store(ctx, value):
    return True
