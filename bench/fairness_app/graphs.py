"""A graph that sleeps, for users who name themselves in a header."""

import asyncio

from langgraph.func import entrypoint
from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(headers):
    return headers[b"x-user"].decode()


@entrypoint()
async def graph(given):
    await asyncio.sleep(given["seconds"])
    return given
