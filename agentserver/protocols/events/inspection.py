"""The commands that only read. Each is given a thread that the caller may see."""

from contextlib import suppress

from django.conf import settings
from langgraph.types import StateSnapshot
from rest_framework import serializers

from agentserver import redis
from agentserver.api.serializers import Id, Items, Options, Text, validated
from agentserver.auth.callers import Caller
from agentserver.background import eventloop
from agentserver.encoding import Json, loads
from agentserver.events import reader
from agentserver.events.entries import EventId
from agentserver.protocols.events import feed, wire
from agentserver.protocols.events.errors import ProtocolError
from agentserver.protocols.events.wire import Namespace
from runs.models import Run
from threads import state
from threads.models import Thread


class _TreeQuery(Options):
    run_id = Id(required=False)


class _StateQuery(Options):
    namespace = Items(child=Text(), default=list)
    keys = Items(child=Text(), required=False)
    limit = serializers.IntegerField(min_value=1, max_value=settings.MAX_PAGE_SIZE, default=10)
    before = Id(required=False)


class _ForkPoint(Options):
    checkpoint_id = Id()


def tree(caller: Caller, thread: Thread, params: Json) -> Json:
    """Answer `agent.getTree`: a run's graph and subgraphs, with the status of each."""
    runs = thread.runs.defer("kwargs", "private").order_by("-created_at")
    if run_id := validated(_TreeQuery, params).get("run_id"):
        runs = runs.filter(pk=run_id)
    if not (run := runs.first()):
        raise ProtocolError("no_such_run", "The thread has no such run.")
    status = feed.closing_event(run)["event"] if run.finished else "running"
    nodes: dict[Namespace, Json] = {(): _node((), run.graph_id, status)}
    for namespace, data in eventloop.call(_subgraph_lifecycles(run)):
        if namespace not in nodes:
            nodes[namespace] = _node(namespace, data.get("graph_name", ""), "started")
            nodes.get(namespace[:-1], nodes[()])["children"].append(nodes[namespace])
        nodes[namespace]["status"] = data["event"]
    return {"tree": nodes[()]}


def state_of(caller: Caller, thread: Thread, params: Json) -> Json:
    """Answer `state.get`."""
    query = validated(_StateQuery, params)
    snapshot = state.read(thread, caller.user, _address(query))
    values = snapshot.values
    if "keys" in query and isinstance(values, dict):
        values = {key: values[key] for key in query["keys"] if key in values}
    if snapshot.created_at:
        where = {"id": _id(snapshot), "ns": _address(query)["checkpoint_ns"]}
        return {"values": values, "checkpoint": where}
    if query["namespace"]:
        raise ProtocolError("no_such_namespace", "The thread has no state in that namespace.")
    return {"values": values}


def checkpoints(caller: Caller, thread: Thread, params: Json) -> Json:
    """Answer `state.listCheckpoints`."""
    query = validated(_StateQuery, params)
    before = str(query["before"]) if "before" in query else None
    found = state.history(
        thread,
        caller.user,
        _summary,
        limit=query["limit"],
        checkpoint=_address(query),
        before=before,
    )
    return {"checkpoints": found}


def require_checkpoint(caller: Caller, thread: Thread, params: Json) -> None:
    checkpoint_id = str(validated(_ForkPoint, params)["checkpoint_id"])
    if not state.read(thread, caller.user, {"checkpoint_id": checkpoint_id}).created_at:
        raise ProtocolError("no_such_checkpoint", f"The thread has no checkpoint {checkpoint_id}.")


def _node(namespace: Namespace, graph_name: str, status: str) -> Json:
    return {"namespace": namespace, "graph_name": graph_name, "status": status, "children": []}


async def _subgraph_lifecycles(run: Run) -> list[tuple[Namespace, Json]]:
    """The lifecycle events of a run's subgraphs, as far as the log still holds them."""
    found: list[tuple[Namespace, Json]] = []
    if not run.first_epoch:
        return found
    with suppress(*redis.REDIS_FAULTS):
        start = EventId(run.first_epoch, 0)
        async for own, _ in reader.pages(str(run.thread_id), start, str(run.pk)):
            for event in (event for entry in own for event in entry.events()):
                if (topic := wire.topic_of(event.name)) and topic.method == "lifecycle":
                    found.append((topic.namespace, loads(event.data)["data"]))
    return found


def _address(query: Json) -> Json:
    return {"checkpoint_ns": "|".join(query["namespace"])}


def _id(snapshot: StateSnapshot) -> str:
    return snapshot.config["configurable"]["checkpoint_id"]


def _summary(snapshot: StateSnapshot) -> Json:
    metadata = snapshot.metadata or {}
    step = metadata.get("step")
    return {
        "id": _id(snapshot),
        "timestamp": snapshot.created_at,
        "step": step,
        "metadata": metadata,
    }
