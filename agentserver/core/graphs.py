"""The project's graphs: loaded once, and built anew for each use where they are factories."""

import asyncio
import inspect
import typing
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from pydantic import BaseModel

from agentserver.core import backends, compat, headers, outside_nodes, project, runconfig, usercode
from agentserver.core.auth import User, acting_for
from agentserver.core.compat import AccessContext
from agentserver.core.encoding import Json
from agentserver.core.env import ConfigError
from agentserver.core.errors import NotFound
from agentserver.core.secrets import is_secret, without_login

_FOR_EXECUTION = "__is_for_execution__"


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
            if access != "threads.create_run":  # A run has those of the request that started it.
                from_headers = runconfig.with_identity(headers.forwarded(), user)
                config["configurable"] = {**config["configurable"], **from_headers}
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
        if bound.name == "LangGraph":  # The default, which would name every trace and event alike.
            bound.name = graph_id
        if bound.config and "configurable" in bound.config:
            # After `.with_config(config)`, each read would be of the run's first checkpoint.
            unwanted = (*runconfig.STARTING_POINT_KEYS, compat.RUNTIME)
            bound.config = runconfig.without(bound.config, *unwanted)
        yield bound


def private_keys(graph: Pregel) -> list[str]:
    """The keys of the graph's state that its output schema leaves out."""
    state, output = graph.stream_channels_asis, graph.output_channels
    if isinstance(state, str) or isinstance(output, str):
        return []
    return [key for key in state if key not in output]


def context_for(graph: Pregel, values: Json) -> Any:
    """Context mirrors `configurable`, which may hold keys that the graph's schema has not."""
    schema: Any = graph.context_schema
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


def _factory_config(config: Any, access: AccessContext) -> Any:
    """A whole `RunnableConfig`, which also says whether the graph is about to run."""
    configurable = config["configurable"]
    return {
        "callbacks": None,
        "recursion_limit": compat.DEFAULT_RECURSION_LIMIT,
        # Without `run_id`, which a model that the factory calls would take for its own.
        **{key: value for key, value in config.items() if key != "run_id"},
        "tags": list(config.get("tags", ())),
        "metadata": {**_plain_values(configurable), **config.get("metadata", {})},
        "configurable": {
            **configurable,
            _FOR_EXECUTION: access == "threads.create_run",
            compat.RUNTIME: outside_nodes.runtime(configurable),
        },
    }


def _plain_values(configurable: Json) -> Json:
    """The values that LangChain repeats in metadata, less secrets, since metadata is streamed."""
    return {
        key: without_login(value) if isinstance(value, str) else value
        for key, value in configurable.items()
        if isinstance(value, str | int | float)
        and not (key.startswith(("__", "checkpoint_")) or is_secret(key))
    }


def _keep_edits(config: Any, edited: Any) -> None:
    """What a factory changes in its config holds for the use that it was called for."""
    has_limit, metadata = "recursion_limit" in config, config.get("metadata", {})
    repeated = _plain_values(config["configurable"]).items()
    config.update(runconfig.without(edited, _FOR_EXECUTION, compat.RUNTIME))
    config["metadata"] = {
        key: value
        for key, value in (config.get("metadata") or {}).items()
        if key in metadata or (key, value) not in repeated
    }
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
    with outside_nodes.config(given["config"]):
        # A plain function may block. For the async kinds this call only makes an object.
        made = await usercode.entered(await asyncio.to_thread(factory.build, **arguments), stack)
    try:
        return _compiled(made)
    except TypeError as error:
        raise TypeError(f"The factory of graph {graph_id!r}: {error}") from None
