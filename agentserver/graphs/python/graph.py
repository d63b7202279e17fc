"""The graph interface, on LangGraph's `Pregel`."""

import asyncio
import inspect
from collections.abc import AsyncGenerator
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any

from langgraph.channels import UntrackedValue
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot, StateUpdate
from pydantic import BaseModel

from agentserver import compat
from agentserver.encoding import Json
from agentserver.graphs import runconfig
from agentserver.graphs.arguments import refused_by_tool
from agentserver.graphs.interface import Graph, Outline, StreamOptions
from agentserver.graphs.python.schemas import schemas_of
from agentserver.runtime import backends, outside_nodes


class PythonGraph(Graph):
    """A compiled graph on the server's checkpointer and store, whatever it was compiled with.

    A subgraph may also be a `RemoteGraph`, whose inside is its own server's business.
    """

    def __init__(
        self, pregel: Any, name: str, checkpointer: BaseCheckpointSaver, *, nested: bool = False
    ) -> None:
        # Pregel.copy() validates the whole graph again, which each request would pay for.
        bound: Any = object.__new__(type(pregel))
        vars(bound).update(vars(pregel), checkpointer=checkpointer, store=backends.store())
        if bound.name == "LangGraph":  # The default, which would name every trace and event alike.
            bound.name = name
        if bound.config and "configurable" in bound.config:
            # After `.with_config(config)`, each read would be of the run's first checkpoint.
            unwanted = (*runconfig.STARTING_POINT_KEYS, compat.RUNTIME)
            bound.config = runconfig.without(bound.config, *unwanted)
        self._pregel, self._nested = bound, nested

    @property
    def pregel(self) -> Any:
        return self._pregel

    @property
    def checkpointer(self) -> BaseCheckpointSaver:
        return self._pregel.checkpointer

    def with_checkpointer(self, checkpointer: BaseCheckpointSaver) -> Graph:
        return PythonGraph(self._pregel, self._pregel.name, checkpointer, nested=self._nested)

    @property
    def outline(self) -> Outline:
        if not isinstance(pregel := self._pregel, Pregel):
            return Outline([], (), (), [], set(), set())
        state, output = pregel.stream_channels_asis, pregel.output_channels
        has_keys = not (isinstance(state, str) or isinstance(output, str))
        return Outline(
            nodes=list(pregel.nodes),
            interrupt_before=pregel.interrupt_before_nodes,
            interrupt_after=pregel.interrupt_after_nodes,
            private_keys=[key for key in state if key not in output] if has_keys else [],
            untracked_keys={k for k, v in pregel.channels.items() if isinstance(v, UntrackedValue)},
            graph_nodes={k for k, v in pregel.nodes.items() if isinstance(v.bound, Pregel)},
        )

    def subgraphs(self, namespace: str | None = None, *, recurse: bool = False) -> dict[str, Graph]:
        if not isinstance(self._pregel, Pregel):
            return {}
        return {
            name: PythonGraph(inner, name, self.checkpointer, nested=True)
            for name, inner in self._pregel.get_subgraphs(namespace=namespace, recurse=recurse)
        }

    def stream(self, input: Any, config: Any, options: StreamOptions) -> AsyncGenerator[Any, None]:
        arguments = {
            "context": self._context(options.context),
            "output_keys": self._pregel.output_channels,
            "interrupt_before": options.interrupt_before,
            "interrupt_after": options.interrupt_after,
            "durability": options.durability,
            **options.drain.options,
        }
        if options.format == "protocol":
            v3 = import_module("agentserver.graphs.python.v3")
            return v3.events(self._pregel, input, config, arguments)
        arguments |= {"stream_mode": list(options.modes), "subgraphs": options.subgraphs}
        if options.format == "parts":
            return self._pregel.astream(input, config, **arguments)
        # Left to itself, this call would lower the limit to LangChain's 25.
        limit = (self._pregel.config or {}).get("recursion_limit", compat.DEFAULT_RECURSION_LIMIT)
        config = {"recursion_limit": limit, **config}
        return self._pregel.astream_events(input, config, version="v2", **arguments)

    async def state(self, config: Any, *, subgraphs: bool = False) -> StateSnapshot:
        if self._nested:  # Naming the saver tells LangGraph that this graph owns the namespace.
            config = _with(config, compat.CHECKPOINTER, self.checkpointer)
        return await self._pregel.aget_state(config, subgraphs=subgraphs)

    async def history(
        self, config: Any, *, limit: int, before: str | None, metadata: Json | None
    ) -> list[StateSnapshot]:
        cursor = {"configurable": {"checkpoint_id": before}} if before else None
        found = self._pregel.aget_state_history(config, filter=metadata, before=cursor, limit=limit)
        return [snapshot async for snapshot in found]

    async def update_state(self, config: Any, supersteps: list[list[StateUpdate]]) -> Any:
        try:
            context = self._context(runconfig.own_values(config["configurable"]))
        except (TypeError, ValueError):
            context = None  # Most edits need none, so one that does not fit must not stop them.
        # An edit runs conditional edges, to which LangGraph itself would give no runtime.
        runtime = outside_nodes.runtime(config["configurable"], context)
        config = _with(config, compat.RUNTIME, runtime)
        return await self._pregel.abulk_update_state(config, supersteps)

    async def reduce(self, key: str, value: Any, update: Any) -> Any:
        channel = self._pregel.channels[key].from_checkpoint(value)
        channel.update([update])
        return channel.get()

    async def schemas(self) -> Json:
        return await asyncio.to_thread(schemas_of, self._pregel)

    async def check_tool_call(self, name: str, arguments: Json) -> list[str] | None:
        inner = (each for _, each in self._pregel.get_subgraphs(recurse=True))
        graphs = [each for each in (self._pregel, *inner) if isinstance(each, Pregel)]
        nodes = (node.bound for graph in graphs for node in graph.nodes.values())
        tools = filter(None, (getattr(node, "tools_by_name", {}).get(name) for node in nodes))
        verdicts = [await asyncio.to_thread(refused_by_tool, tool, arguments) for tool in tools]
        return min(verdicts, key=len, default=None)  # Subgraphs may use one name for several.

    async def drawing(self, config: Any, xray: int | bool) -> Json:
        return (await self._pregel.aget_graph(config, xray=xray)).to_json()

    def _context(self, values: Json) -> Any:
        """The values as the graph's context type. They may hold keys that it has not."""
        schema = self._pregel.context_schema
        if is_dataclass(schema):
            names = {field.name for field in fields(schema) if field.init}
            values = {name: value for name, value in values.items() if name in names}
        if not callable(schema):
            return values or None
        if values:
            is_model = is_dataclass(schema) or (
                inspect.isclass(schema) and issubclass(schema, BaseModel)
            )
            return schema(**values) if is_model else values
        try:
            return schema()
        except (TypeError, ValueError):
            return None  # Some fields are required, and none was sent.


def _with(config: Any, key: str, value: Any) -> Any:
    return {**config, "configurable": {**config["configurable"], key: value}}
