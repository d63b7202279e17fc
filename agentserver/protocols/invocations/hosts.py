"""The config's `invocations` section, and the hooks that serve each graph."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

from agentserver import graphs, project
from agentserver.background.lifespan import Role
from agentserver.project import usercode
from agentserver.project.env import ConfigError
from agentserver.protocols.invocations.hooks import Hooks


class InvocationsSection(project.Section):
    graph: str | None = None
    host: str | None = None
    resilient_background: bool = True
    steerable_conversations: bool = False


@cache
def section() -> InvocationsSection:
    return project.current().section("invocations", InvocationsSection)


def main_graph() -> str | None:
    """The graph that `/invocations` serves: the one named in the config, or the only one."""
    names = list(project.current().graphs)
    return section().graph or (names[0] if len(names) == 1 else None)


@cache
def hooks_for(graph_id: str) -> Hooks:
    """The hooks that serve a graph. It raises `ValueError` if the graph cannot take a message."""
    graph = graphs.load()[graph_id].target  # A factory is given as its function.
    reference = section().host if graph_id == main_graph() else None
    named = usercode.load(reference, "invocations.host") if reference else Hooks
    if isinstance(named, Hooks):
        return named
    if not (isinstance(named, type) and issubclass(named, Hooks)):
        raise ValueError("expected a subclass of InvocationsHostServer, or an instance of one")
    return named(graph, options=section())


@asynccontextmanager
async def check_at_startup(role: Role) -> AsyncIterator[None]:
    await asyncio.to_thread(_check)
    yield


def _check() -> None:
    where, graph_id = f"{project.current().path}: invocations", main_graph()
    if graph_id is None and section().host:
        raise ConfigError(f"{where}.host: name the graph that it serves in invocations.graph")
    if graph_id is not None and not graphs.exists(graph_id):
        raise ConfigError(f"{where}.graph: there is no graph {graph_id!r}")
    if graph_id and graphs.is_wanted(graph_id) and (section().host or section().graph):
        try:
            hooks_for(graph_id)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{where}.{'host' if section().host else 'graph'}: {error}") from None
