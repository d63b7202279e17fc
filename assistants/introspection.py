"""What an assistant's graph looks like: its drawing, its schemas and its subgraphs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, NotRequired

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from pydantic import TypeAdapter
from typing_extensions import TypedDict, get_type_hints, is_typeddict

from agentserver.core import bridge, graphs, runconfig
from agentserver.core.auth import Caller
from agentserver.core.encoding import Json
from agentserver.core.errors import blaming_the_graph
from assistants.models import Assistant

logger = logging.getLogger(__name__)


def drawing(caller: Caller, assistant: Assistant, xray: int | bool = False) -> Json:
    async def draw(graph: Pregel, config: RunnableConfig) -> Json:
        return (await graph.aget_graph(config, xray=xray)).to_json()

    return _inspected(caller, assistant, draw)


def schemas(caller: Caller, assistant: Assistant) -> Json:
    async def describe(graph: Pregel, config: RunnableConfig) -> Json:
        return await asyncio.to_thread(_schemas, assistant.graph_id, graph)

    return _inspected(caller, assistant, describe)


def subgraphs(caller: Caller, assistant: Assistant, namespace: str | None, recurse: bool) -> Json:
    async def describe(graph: Pregel, config: RunnableConfig) -> Json:
        return {
            name: await asyncio.to_thread(_schemas, assistant.graph_id, inner)
            for name, inner in graph.get_subgraphs(namespace=namespace, recurse=recurse)
        }

    return _inspected(caller, assistant, describe)


def _inspected(
    caller: Caller, assistant: Assistant, look: Callable[[Pregel, RunnableConfig], Awaitable[Json]]
) -> Json:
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

    with blaming_the_graph():
        return bridge.call(inspect())


def _schemas(graph_id: str, graph: Any) -> Json:
    context = _attempted(lambda: _declared(graph.context_schema))
    return {
        "graph_id": graph_id,
        "input_schema": _attempted(graph.get_input_jsonschema, lambda: _built(graph, "input")),
        "output_schema": _attempted(graph.get_output_jsonschema, lambda: _built(graph, "output")),
        "state_schema": _attempted(lambda: _built(graph, "state"), graph.get_output_jsonschema),
        "config_schema": context,
        "context_schema": context,
    }


def _built(graph: Any, kind: str) -> Json | None:
    return _declared(getattr(graph.builder, f"{kind}_schema"))


def _declared(shape: Any) -> Json | None:
    if shape is None:
        return None
    if not is_typeddict(shape):
        return TypeAdapter(shape).json_schema()
    # Before Python 3.12 pydantic takes only the TypedDict of typing_extensions.
    hints = {
        name: hint if name in shape.__required_keys__ else NotRequired[hint]
        for name, hint in get_type_hints(shape).items()
    }
    rebuild: Any = TypedDict
    return TypeAdapter(rebuild(shape.__name__, hints)).json_schema()


def _attempted(*ways: Callable[[], Json | None]) -> Json | None:
    """A state may hold types that JSON Schema cannot express; the other schemas still count."""
    for generate in ways:
        try:
            return generate()
        except Exception as error:
            logger.debug("A schema cannot be generated: %s", error)
    return None
