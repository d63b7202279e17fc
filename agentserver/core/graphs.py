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
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime

from agentserver.core import backends, compat, project, runconfig, usercode
from agentserver.core.auth import User, acting_for
from agentserver.core.compat import AccessContext
from agentserver.core.env import ConfigError
from agentserver.core.errors import NotFound

_FOR_EXECUTION = "__is_for_execution__"
_NAMES = ("graph_id", "assistant_id", "thread_id")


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
            given: dict[str, Any] = {"config": _factory_config(config, access)}
            if "runtime" in graph.wants.values():
                given["runtime"] = compat.server_runtime(access, user, backends.store(), context)
            graph = await _built(graph_id, graph, given, stack)
            _keep_edits(config, given["config"])
        # Pregel.copy() validates the whole graph again, which each request would pay for.
        bound = object.__new__(type(graph))
        vars(bound).update(vars(graph))
        bound.checkpointer = checkpointer or backends.checkpointer()
        bound.store = backends.store()
        if bound.config and "configurable" in bound.config:
            # After `.with_config(config)`, each read would be of the run's first checkpoint.
            unwanted = (*runconfig.STARTING_POINT_KEYS, compat.RUNTIME)
            bound.config = runconfig.without(bound.config, *unwanted)
        yield bound


def _factory_config(config: Any, access: AccessContext) -> Any:
    """A whole `RunnableConfig`, which also says whether the graph is about to run."""
    configurable = config["configurable"]
    names = {key: configurable[key] for key in _NAMES if key in configurable}
    return {
        "callbacks": None,
        "recursion_limit": compat.DEFAULT_RECURSION_LIMIT,
        # Without `run_id`, which a model that the factory calls would take for its own.
        **{key: value for key, value in config.items() if key != "run_id"},
        "tags": list(config.get("tags", ())),
        "metadata": {**config.get("metadata", {}), **names},
        "configurable": {
            **configurable,
            _FOR_EXECUTION: access == "threads.create_run",
            compat.RUNTIME: Runtime(store=backends.store()),  # Where `get_store()` looks.
        },
    }


def _keep_edits(config: Any, edited: Any) -> None:
    """What a factory changes in its config holds for the use that it was called for."""
    has_limit = "recursion_limit" in config
    config.update(runconfig.without(edited, _FOR_EXECUTION, compat.RUNTIME))
    if not has_limit and config.get("recursion_limit") == compat.DEFAULT_RECURSION_LIMIT:
        del config["recursion_limit"]  # It would override a limit that the graph has itself.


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
    outer = var_child_runnable_config.set(given["config"])  # For `get_config()`.
    try:
        # A plain function may block. For the async kinds this call only makes an object.
        made = await usercode.entered(await asyncio.to_thread(factory.build, **arguments), stack)
    finally:
        var_child_runnable_config.reset(outer)
    try:
        return _compiled(made)
    except TypeError as error:
        raise TypeError(f"The factory of graph {graph_id!r}: {error}") from None
