"""Loading the graphs that the project's config names, and opening one for a use."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from agentserver import project
from agentserver.api.errors import NotFound
from agentserver.auth.callers import User, acting_for
from agentserver.compat import AccessContext
from agentserver.graphs.interface import Graph
from agentserver.graphs.python.graph import PythonGraph
from agentserver.graphs.python.source import PythonSource
from agentserver.project import usercode
from agentserver.project.env import ConfigError
from agentserver.runtime import backends


@cache
def load() -> dict[str, PythonSource]:
    sources = {}
    for graph_id, entry in project.current().graphs.items():
        target = usercode.load(entry.path, f"graph {graph_id!r}")
        try:
            sources[graph_id] = PythonSource(graph_id, target)
        except Exception as error:
            raise ConfigError(f"{project.current().path}: graph {graph_id!r}: {error}") from None
    return sources


def exists(graph_id: Any) -> bool:
    return isinstance(graph_id, str) and graph_id in project.current().graphs


def require(graph_id: str) -> None:
    if not exists(graph_id):
        known = ", ".join(project.current().graphs)
        raise NotFound(f"Graph {graph_id!r} not found. This server has: {known}")


@asynccontextmanager
async def opened(
    graph_id: str,
    config: Any,
    access: AccessContext,
    *,
    user: User | None = None,
    context: Any = None,
    checkpointer: BaseCheckpointSaver | None = None,
) -> AsyncIterator[Graph]:
    """The graph for one use, on behalf of `user`. A factory builds it, and may edit `config`."""
    require(graph_id)
    async with AsyncExitStack() as stack:
        stack.callback(acting_for.reset, acting_for.set(user))
        built = await load()[graph_id].build(stack, config, access, user, context)
        yield PythonGraph(built, graph_id, checkpointer or backends.checkpointer())
