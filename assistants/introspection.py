"""What an assistant's graph looks like: its drawing, its schemas and its subgraphs."""

from collections.abc import Awaitable, Callable
from typing import Any

from agentserver import graphs
from agentserver.api.errors import graph_errors_as_400
from agentserver.auth.callers import Caller
from agentserver.background import eventloop
from agentserver.encoding import Json
from agentserver.graphs import Graph, runconfig
from assistants.models import Assistant


def drawing(caller: Caller, assistant: Assistant, xray: int | bool = False) -> Json:
    """The graph's nodes and edges. `xray` is how many levels of subgraphs to open."""
    return _inspect(caller, assistant, lambda graph, config: graph.drawing(config, xray))


def schemas(caller: Caller, assistant: Assistant) -> Json:
    found = _inspect(caller, assistant, lambda graph, _: graph.schemas())
    return {"graph_id": assistant.graph_id, **found}


def subgraphs(caller: Caller, assistant: Assistant, namespace: str | None, recurse: bool) -> Json:
    async def describe(graph: Graph, _: Any) -> Json:
        return {
            name: {"graph_id": assistant.graph_id, **await inner.schemas()}
            for name, inner in graph.subgraphs(namespace, recurse=recurse).items()
        }

    return _inspect(caller, assistant, describe)


def check_tool_call(
    caller: Caller, assistant: Assistant, name: str, arguments: Json
) -> list[str] | None:
    """What the graph's tool would refuse in the arguments, or None if it has no such tool."""

    async def check(graph: Graph, _: Any) -> Json:
        return {"problems": await graph.check_tool_call(name, arguments)}

    return _inspect(caller, assistant, check)["problems"]


def _inspect(
    caller: Caller, assistant: Assistant, look: Callable[[Graph, Any], Awaitable[Json]]
) -> Json:
    """Open the assistant's graph as the caller, and return what `look` reads from it."""
    config: Any = runconfig.merged(assistant.config)
    config["configurable"] |= {
        "graph_id": assistant.graph_id,
        "assistant_id": str(assistant.pk),
        **runconfig.user_values(caller.user),
        **runconfig.tool_values(assistant.registry_tools),
    }

    async def inspect() -> Json:
        opened = graphs.opened(assistant.graph_id, config, "assistants.read", user=caller.user)
        async with opened as graph:
            return await look(graph, config)

    with graph_errors_as_400():
        return eventloop.call(inspect())
