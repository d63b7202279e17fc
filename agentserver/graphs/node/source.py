"""What a config names as a JavaScript graph: a graph, or a factory that builds one for each use."""

import itertools
from contextlib import AsyncExitStack
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from agentserver.auth.callers import User
from agentserver.compat import AccessContext
from agentserver.graphs import headers, runconfig
from agentserver.graphs.interface import Graph
from agentserver.graphs.node.graph import NodeGraph, Structure, for_node
from agentserver.node import calls, imports, values
from agentserver.project.javascript import Reference

_numbers = itertools.count(1)


class NodeSource:
    """Making one imports the graph in Node, so it must be done off the event loop."""

    target: Any = None
    """Only a Python graph is an object in this process."""

    def __init__(self, graph_id: str, reference: Reference) -> None:
        self._place = {**imports.described(reference), "id": graph_id, "path": []}
        loading = calls.call("load", {"place": self._place})
        outline = imports.at_startup(reference, f"graph {graph_id!r}", loading)
        self._structure = Structure.of(outline) if outline else None
        self.is_factory = outline is None

    async def open(
        self,
        stack: AsyncExitStack,
        config: Any,
        access: AccessContext,
        user: User | None,
        context: Any,
        checkpointer: BaseCheckpointSaver,
    ) -> Graph:
        """The graph for one use. Node keeps what a factory has built until `stack` ends."""
        if self._structure:
            return NodeGraph(self._place, self._structure, checkpointer)
        if not (is_run := access == "threads.create_run"):  # A run has those of its own request.
            from_headers = runconfig.with_identity(headers.forwarded(), user)
            config["configurable"] = {**config["configurable"], **from_headers}
        given = for_node(config)
        given.pop("runId", None)  # A model that the factory calls would take it for its own.
        given["configurable"]["__is_for_execution__"] = is_run
        given["context"] = context or runconfig.own_values(config["configurable"])
        process, place = calls.running(), {**self._place, "built": next(_numbers)}
        stack.callback(process.send, values.encode(["call", -1, "release", place["built"]]))
        params = {"place": place, "config": given}
        outline = await calls.call("build", params, process=process, is_run=is_run)
        return NodeGraph(place, Structure.of(outline), checkpointer, process)
