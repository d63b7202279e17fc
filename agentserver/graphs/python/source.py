"""What a config names as a graph: a compiled graph, or a factory that builds one for each use."""

import asyncio
import inspect
import typing
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from agentserver import compat
from agentserver.auth.callers import User
from agentserver.compat import AccessContext
from agentserver.encoding import Json
from agentserver.graphs import headers, runconfig
from agentserver.graphs.interface import Graph
from agentserver.graphs.python.graph import PythonGraph
from agentserver.graphs.secrets import is_secret, without_login
from agentserver.project import usercode
from agentserver.runtime import backends, outside_nodes

_FOR_EXECUTION = "__is_for_execution__"


class PythonSource:
    def __init__(self, graph_id: str, target: Any) -> None:
        self.graph_id = graph_id
        self.is_factory = callable(target) and not isinstance(target, StateGraph | Pregel)
        self.target: Any = target if self.is_factory else _compiled(target)
        self._parameters = _parameters(target) if self.is_factory else {}

    async def open(
        self,
        stack: AsyncExitStack,
        config: Any,
        access: AccessContext,
        user: User | None,
        context: Any,
        checkpointer: BaseCheckpointSaver,
    ) -> Graph:
        """The graph for one use. A factory may edit `config`, and stays open until `stack` ends."""
        built = await self._build(stack, config, access, user, context)
        return PythonGraph(built, self.graph_id, checkpointer)

    async def _build(
        self,
        stack: AsyncExitStack,
        config: Any,
        access: AccessContext,
        user: User | None,
        context: Any,
    ) -> Pregel:
        if not self.is_factory:
            return self.target
        if access != "threads.create_run":  # A run has those of the request that started it.
            from_headers = runconfig.with_identity(headers.forwarded(), user)
            config["configurable"] = {**config["configurable"], **from_headers}
        given = {"config": _factory_config(config, access)}
        if "runtime" in self._parameters.values():
            given["runtime"] = compat.server_runtime(access, user, backends.store(), context)
        arguments = {name: given[kind] for name, kind in self._parameters.items()}
        with outside_nodes.provide_config(given["config"]):
            # A plain function may block. For the async kinds this call only makes an object.
            made = await usercode.enter_result(
                await asyncio.to_thread(self.target, **arguments), stack
            )
        _keep_edits(config, given["config"])
        try:
            return _compiled(made)
        except TypeError as error:
            raise TypeError(f"The factory of graph {self.graph_id!r}: {error}") from None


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


def _compiled(graph: Any) -> Pregel:
    if isinstance(graph, StateGraph):
        return graph.compile()
    if not isinstance(graph, Pregel):
        raise TypeError(f"expected a graph or a graph factory, not {type(graph).__name__}")
    return graph


def _parameters(factory: Callable[..., Any]) -> dict[str, str]:
    """The name of each parameter to fill, and whether it takes the "config" or the "runtime"."""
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
