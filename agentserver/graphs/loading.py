"""Loading the graphs that the project's config names, and opening one for a use."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from agentserver import project
from agentserver.api.errors import NotFound
from agentserver.auth.callers import User, acting_for
from agentserver.compat import AccessContext
from agentserver.graphs.interface import Graph
from agentserver.graphs.node.source import NodeSource
from agentserver.graphs.python.source import PythonSource
from agentserver.project import javascript, usercode
from agentserver.project.env import ConfigError
from agentserver.runtime import backends

Source = PythonSource | NodeSource


class _Sources(dict[str, Source]):
    """Imports a graph at its first use."""

    def __missing__(self, graph_id: str) -> Source:
        written = project.current().graphs[graph_id].path
        if reference := javascript.parse(project.current(), written):
            return self.setdefault(graph_id, NodeSource(graph_id, reference))
        target = usercode.load(written, f"graph {graph_id!r}")
        try:
            return self.setdefault(graph_id, PythonSource(graph_id, target))
        except Exception as error:
            raise ConfigError(f"{project.current().path}: graph {graph_id!r}: {error}") from None


_left_for_later: set[str] = set()


def load_only(graph_ids: Collection[str]) -> None:
    """Have `load` leave the other graphs until they are needed, as for a read of their state."""
    _left_for_later.update(project.current().graphs.keys() - set(graph_ids))


def load_only_python() -> None:
    """Have `load` start no Node process, which a scheduler would seldom use."""
    current = project.current()
    load_only([k for k, v in current.graphs.items() if not javascript.parse(current, v.path)])


def is_wanted(graph_id: str) -> bool:
    return graph_id not in _left_for_later


@cache
def load() -> dict[str, Source]:
    sources = _Sources()
    for graph_id in filter(is_wanted, project.current().graphs):
        sources[graph_id]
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
    if graph_id not in load():  # Off the loop, as at start-up.
        await asyncio.to_thread(load().__getitem__, graph_id)
    async with AsyncExitStack() as stack:
        stack.callback(acting_for.reset, acting_for.set(user))
        saver = checkpointer or backends.checkpointer()
        yield await load()[graph_id].open(stack, config, access, user, context, saver)
