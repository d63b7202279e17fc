"""A graph that notes its start and end, holds until it is released, and waits for its children."""

import asyncio
import json
import os
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph_sdk import Auth, Priority, get_client, get_sync_client

NOTES = Path(os.environ["TEST_NOTES"])

auth, priority = Auth(), Priority()


@auth.authenticate
async def authenticate(headers):
    return {"identity": headers[b"x-user"].decode(), "permissions": ["runs"]}


@priority.assign
async def assign(ctx):
    if name := ctx.run_metadata.get("show_context"):
        seen = {each.name: getattr(ctx, each.name) for each in fields(ctx)}
        with (NOTES / name).open("a") as notes:
            notes.write(json.dumps({**seen, "user": ctx.user.identity}) + "\n")
    if ctx.run_metadata.get("raises"):
        raise KeyError("a secret")
    return ctx.run_metadata.get("settings")


class Job(TypedDict, total=False):
    name: str
    holds: bool
    lingers: float
    children: list
    results: Any


def note(line):
    with (NOTES / "journal").open("a") as journal:
        journal.write(f"{line}\n")


async def call(child):
    client, graph, way = get_client(), child.get("graph", "work"), child.get("way", "wait")
    thread_id = child.get("thread_id")
    if way == "wait":
        return await client.runs.wait(thread_id, graph, input=child, raise_error=False)
    if way == "stream":
        return [part.data async for part in client.runs.stream(thread_id, graph, input=child)][-1]
    if way == "remote graph":
        return await RemoteGraph(graph, client=client).ainvoke(child)
    if way == "impatient":
        waiting = asyncio.create_task(client.runs.wait(thread_id, graph, input=child))
        await released("patience")
        waiting.cancel()
        with suppress(asyncio.CancelledError):
            await waiting
        return await released("parent")
    run = await client.runs.create(thread_id, graph, input=child)
    if way == "late join":
        await released("join")
    if way.endswith("join"):
        return await client.runs.join(run["thread_id"], run["run_id"])
    return await released("parent")


async def released(name):
    while not (NOTES / f"{name}.released").exists():
        await asyncio.sleep(0.02)


async def do(job):
    note(f"start {job['name']}")
    if job.get("holds"):
        await released(job["name"])
    results = await asyncio.gather(*map(call, job.get("children", [])))
    await asyncio.sleep(job.get("lingers", 0))
    note(f"end {job['name']}")
    return {"results": results}


def do_sync(job, config):
    configurable = config["configurable"]
    user = {"x-user": configurable["langgraph_auth_user"].identity}
    with get_sync_client(url=os.environ["TEST_URL"], headers=user) as client:
        return {"results": [client.runs.wait(None, "work", input=job["children"][0])]}


work = StateGraph(Job).add_node(do).add_edge(START, "do").compile()
sync = StateGraph(Job).add_node(do_sync).add_edge(START, "do_sync").compile()
