"""A checkpointer as services for Node. `agentserver/node/src/saver.mts` is the other side.

LangGraph.js lays a checkpoint out as Python's LangGraph does, with the few differences that are
undone here. So the code that reads checkpoints without a graph need not know which wrote them.
"""

from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME

from agentserver import compat
from agentserver.encoding import Json
from agentserver.graphs import stored
from agentserver.graphs.node import shapes

_ADDRESS = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")


class SaverServices:
    """Node sends only addresses. The rest of `config` goes into each checkpoint's metadata."""

    def __init__(self, saver: Any, config: Any) -> None:
        self._saver, self._config = saver, config
        self._values = {
            k: v for k, v in config.get("configurable", {}).items() if k not in _ADDRESS
        }

    def by_name(self) -> dict[str, Callable[..., Any]]:
        return {
            "get": self._get,
            "list": self._list,
            "put": self._put,
            "put_writes": self._put_writes,
            "delta_history": self._delta_history,
            "delete_thread": self._saver.adelete_thread,
        }

    async def _get(self, address: Json) -> Json | None:
        found = await self._saver.aget_tuple({"configurable": {"checkpoint_ns": "", **address}})
        return found and _for_node(found)

    async def _list(self, address: Json, query: Json) -> list[Json]:
        before, limit = query.get("before"), query.get("limit")
        # Python's savers take a namespace only together with a thread.
        namespace = None if "thread_id" in address else address.get("checkpoint_ns")
        listed = self._saver.alist(
            {"configurable": address} if "thread_id" in address else None,
            filter=query.get("filter"),
            before=before and {"configurable": {"checkpoint_id": before}},
            limit=limit if namespace is None else None,
        )
        async with aclosing(listed):
            found = [each async for each in listed if namespace in (None, stored.namespace(each))]
        return list(map(_for_node, found[:limit]))

    async def _put(self, address: Json, checkpoint: Json, metadata: Json, versions: Json) -> None:
        held = checkpoint["channel_values"]
        for name, seen in held.items():
            if compat.is_join_channel(name) and all(isinstance(each, str) for each in seen):
                held[name] = set(seen)
        await self._saver.aput(self._at(address), checkpoint, metadata, versions)

    async def _put_writes(self, address: Json, writes: list[Any], task_id: str, path: str) -> None:
        if "-" not in task_id and [channel for channel, _ in writes] == [RESUME]:
            return  # It notes each answer under its interrupt's id too, and never reads that.
        kept = [(channel, value) for channel, value in writes if channel != INTERRUPT]
        if raised := [value for channel, value in writes if channel == INTERRUPT]:
            kept.insert(0, (INTERRUPT, shapes.interrupts(raised)))
        await self._saver.aput_writes(self._at(address), kept, task_id, path)

    async def _delta_history(self, address: Json, channels: list[str]) -> Any:
        """None has Node walk the checkpoints itself."""
        read = getattr(self._saver, "aget_delta_channel_history", None)
        return read and await read(config={"configurable": address}, channels=channels)

    def _at(self, address: Json) -> Json:
        return {**self._config, "configurable": {**self._values, **address}}


def _for_node(found: CheckpointTuple) -> Json:
    # The server withdraws an answer or an error by writing None, which LangGraph.js would use.
    writes = [
        write
        for write in found.pending_writes or []
        if not (write[1] in (RESUME, ERROR) and write[2] is None)
    ]
    return {
        "config": found.config,
        "checkpoint": found.checkpoint,
        "metadata": found.metadata,
        "pendingWrites": writes,
        **({"parentConfig": found.parent_config} if found.parent_config else {}),
    }
