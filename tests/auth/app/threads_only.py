"""Test-only auth that guards threads and nothing else. Some users' handlers wait to be released."""

import asyncio
import threading

from langgraph.config import get_store
from langgraph_sdk import Auth

auth = Auth()
waiting = []


@auth.authenticate
async def authenticate(authorization):
    if authorization == "census":
        raise Auth.exceptions.HTTPException(418, str(len(waiting)))
    if authorization == "release":
        while waiting:
            waiting.pop().set()
    return authorization


@auth.on.threads
async def owner(ctx, value):
    if ctx.user.identity == "slow":
        waiting.append(released := asyncio.Event())
        await released.wait()
    if ctx.user.identity in ("slow", "blocking"):
        get_store().get(("anything",), threading.current_thread().name)  # Blocks the loop.
    if ctx.action in ("create", "create_run"):
        value["metadata"]["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}
