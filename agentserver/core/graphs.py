"""The project's graphs: loaded once, and built anew for each use where they are factories."""

import asyncio
import inspect
import typing
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from agentserver.core import backends, compat, project, usercode
from agentserver.core.auth import User, acting_for
from agentserver.core.compat import AccessContext
from agentserver.core.env import ConfigError
from agentserver.core.errors import NotFound


@dataclass(frozen=True)
class _Factory:
    build: Callable[..., Any]
    wants: dict[str, str]
    """Each parameter's name, and whether it takes the "config" or the "runtime"."""


@cache
def load() -> dict[str, Pregel | _Factory]:
    return {
        graph_id: _source(graph_id, usercode.load(entry.path, f"graph {graph_id!r}"))
        for graph_id, entry in project.current().graphs.items()
    }


def exists(graph_id: Any) -> bool:
    return isinstance(graph_id, str) and graph_id in project.current().graphs


def require(graph_id: str) -> None:
    if not exists(graph_id):
        known = ", ".join(project.current().graphs)
        raise NotFound(f"Graph {graph_id!r} not found. This server has: {known}")


@asynccontextmanager
async def opened(
    graph_id: str,
    config: RunnableConfig,
    access: AccessContext,
    *,
    user: User | None = None,
    context: Any = None,
    checkpointer: BaseCheckpointSaver | None = None,
) -> AsyncIterator[Pregel]:
    """The graph for one use, on the server's checkpointer and store whatever it came with."""
    require(graph_id)
    graph = load()[graph_id]
    async with AsyncExitStack() as stack:
        stack.callback(acting_for.reset, acting_for.set(user))
        if isinstance(graph, _Factory):
            given: dict[str, Any] = {"config": config}
            if "runtime" in graph.wants.values():
                given["runtime"] = compat.server_runtime(access, user, backends.store(), context)
            graph = await _built(graph_id, graph, given, stack)
        # Pregel.copy() validates the whole graph again, which each request would pay for.
        bound = object.__new__(type(graph))
        vars(bound).update(vars(graph))
        bound.checkpointer = checkpointer or backends.checkpointer()
        bound.store = backends.store()
        yield bound


def _source(graph_id: str, target: Any) -> Pregel | _Factory:
    where = f"{project.current().path}: graph {graph_id!r}"
    try:
        if isinstance(target, StateGraph | Pregel) or not callable(target):
            return _compiled(target)
        return _Factory(target, _wants(target))
    except Exception as error:
        raise ConfigError(f"{where}: {error}") from None


def _compiled(graph: Any) -> Pregel:
    if isinstance(graph, StateGraph):
        return graph.compile()
    if not isinstance(graph, Pregel):
        raise TypeError(f"expected a graph or a graph factory, not {type(graph).__name__}")
    return graph


def _wants(factory: Callable[..., Any]) -> dict[str, str]:
    wants: dict[str, str] = {}
    for name, parameter in inspect.signature(factory).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        hint = f"{parameter.annotation} {typing.get_args(parameter.annotation)}"
        if "Runtime" in hint or (name == "runtime" and "RunnableConfig" not in hint):
            compat.require_server_runtime()
            wants[name] = "runtime"
        elif "config" not in wants.values() and (
            parameter.default is parameter.empty or "RunnableConfig" in hint or name == "config"
        ):
            wants[name] = "config"
        elif parameter.default is parameter.empty:
            raise TypeError(f"a factory takes a RunnableConfig and a ServerRuntime, not {name!r}")
    return wants


async def _built(
    graph_id: str, factory: _Factory, given: dict[str, Any], stack: AsyncExitStack
) -> Pregel:
    arguments = {name: given[kind] for name, kind in factory.wants.items()}
    # A plain function may block. For the async kinds this call only makes an object.
    made = await usercode.entered(await asyncio.to_thread(factory.build, **arguments), stack)
    try:
        return _compiled(made)
    except TypeError as error:
        raise TypeError(f"The factory of graph {graph_id!r}: {error}") from None
