"""The graph interface, on a graph that Node holds. `agentserver/node/src/graphs.mts` serves it."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import Command, StateSnapshot, StateUpdate

from agentserver import compat
from agentserver.encoding import Json
from agentserver.graphs import runconfig
from agentserver.graphs.interface import Graph, Outline, StreamOptions
from agentserver.graphs.node import shapes
from agentserver.graphs.node.saver import SaverServices
from agentserver.node import calls
from agentserver.node.errors import JavaScriptError, NodeDied
from agentserver.node.process import NodeProcess

_CONFIG_KEYS = {
    "configurable": "configurable",
    "metadata": "metadata",
    "tags": "tags",
    "run_id": "runId",
    "run_name": "runName",
    "recursion_limit": "recursionLimit",
    "max_concurrency": "maxConcurrency",
}
_SHAPES: dict[str, Callable[[Any], Any]] = {
    "parts": shapes.part,
    "callbacks": shapes.callback_event,
    "protocol": shapes.protocol_event,
}
# To Python's LangGraph an empty map answers nothing. LangGraph.js would take it for an answer.
_NO_ANSWERS = {"0" * 32: None}


@dataclass(frozen=True)
class Structure:
    """The outline of a graph and of each subgraph, which Node gives once."""

    outline: Outline
    subgraphs: dict[str, "Structure"]

    @classmethod
    def of(cls, given: Json) -> "Structure":
        inner = {name: cls.of(each) for name, each in given.pop("subgraphs")}
        sets: Json = {name: set(given[name]) for name in ("untracked_keys", "graph_nodes")}
        return cls(Outline(**given | sets), inner)


@dataclass(frozen=True)
class NodeGraph(Graph):
    place: Json
    """Which graph it is, as Node names it."""
    structure: Structure
    saver: BaseCheckpointSaver
    process: NodeProcess | None = None
    """The Node that holds it, if a factory built it. Any Node has the other graphs."""

    @property
    def checkpointer(self) -> BaseCheckpointSaver:
        return self.saver

    def with_checkpointer(self, checkpointer: BaseCheckpointSaver) -> Graph:
        return replace(self, saver=checkpointer)

    @property
    def outline(self) -> Outline:
        return self.structure.outline

    def subgraphs(self, namespace: str | None = None, *, recurse: bool = False) -> dict[str, Graph]:
        found: dict[str, Graph] = {}
        for name, structure in self.structure.subgraphs.items():
            place = {**self.place, "path": [*self.place["path"], name]}
            found[name] = inner = replace(self, place=place, structure=structure)
            if recurse:
                found |= {f"{name}|{k}": v for k, v in inner.subgraphs(recurse=True).items()}
        return {name: each for name, each in found.items() if namespace in (None, name)}

    async def stream(
        self, input: Any, config: Any, options: StreamOptions
    ) -> AsyncGenerator[Any, None]:
        services = SaverServices(self.saver, config).by_name()
        answers = input.resume if isinstance(input, Command) else None
        if watches_answers := isinstance(answers, dict) and type(answers) is not dict:
            services["took_answer"] = answers.__getitem__  # It notes which ones are read.
        elif answers == {}:
            input = replace(input, resume=_NO_ANSWERS)
        if options.report_step:
            services["step"] = options.report_step
        given = {
            "context": options.context,
            "durability": options.durability,
            "interruptBefore": options.interrupt_before or None,
            "interruptAfter": options.interrupt_after or None,
            "streamMode": options.modes,
            "subgraphs": options.subgraphs,
        }
        params = {
            "place": self.place,
            "input": input,
            "config": for_node(config),
            "options": {name: value for name, value in given.items() if value is not None},
            "format": options.format,
            "reportsSteps": bool(options.report_step),
            "watchesAnswers": watches_answers,
            "isDraining": options.drain.requested.done(),
        }
        call = calls.Call("stream", params, services, process=self.process, is_run=True)
        options.drain.requested.add_done_callback(lambda _: call.signal("drain"))
        shape = _SHAPES[options.format]
        try:
            async with aclosing(call.parts()) as parts:
                async for part in parts:
                    yield shape(part)
        except JavaScriptError as error:
            if type(error).__name__ == "GraphDrained" and options.drain.requested.done():
                raise compat.GraphDrained from None
            raise

    async def state(self, config: Any, *, subgraphs: bool = False) -> StateSnapshot:
        return shapes.snapshot(await self._read("state", config, subgraphs=subgraphs))

    async def history(
        self, config: Any, *, limit: int, before: str | None, metadata: Json | None
    ) -> list[StateSnapshot]:
        cursor = before and {"configurable": {"checkpoint_id": before}}
        options = {"limit": limit, "before": cursor, "filter": metadata}
        return list(map(shapes.snapshot, await self._read("history", config, options=options)))

    async def update_state(self, config: Any, supersteps: list[list[StateUpdate]]) -> Any:
        steps = [{"updates": list(map(_update, step))} for step in supersteps]
        context = runconfig.own_values(config["configurable"])
        return await self._call("updateState", config, supersteps=steps, context=context)

    async def reduce(self, key: str, value: Any, update: Any) -> Any:
        return await self._read("reduce", {}, key=key, value=value, update=update)

    async def schemas(self) -> Json:
        return await self._read("schemas", {})

    async def check_tool_call(self, name: str, arguments: Json) -> list[str] | None:
        return await self._read("checkToolCall", {}, name=name, given=arguments)

    async def drawing(self, config: Any, xray: int | bool) -> Json:
        return await self._read("drawing", config, xray=xray)

    async def _read(self, method: str, config: Any, **params: Any) -> Any:
        """A read changes nothing, so it is worth one more try in the next Node."""
        try:
            return await self._call(method, config, **params)
        except NodeDied:
            if self.process:
                raise
        return await self._call(method, config, **params)

    async def _call(self, method: str, config: Any, **params: Any) -> Any:
        params |= {"place": self.place, "config": for_node(config)}
        services = SaverServices(self.saver, config).by_name()
        return await calls.call(method, params, services, process=self.process)


def for_node(config: Any) -> Json:
    """A `RunnableConfig` with JavaScript's names."""
    given = {ours: config[key] for key, ours in _CONFIG_KEYS.items() if config.get(key) is not None}
    # LangGraph.js tells an absent part of an address from an empty one.
    unset = [
        k for k in runconfig.STARTING_POINT_KEYS if config.get("configurable", {}).get(k) is None
    ]
    return runconfig.without({"configurable": {}, **given}, *unset)


def _update(update: StateUpdate) -> Json:
    named = {"asNode": update.as_node, "taskId": getattr(update, "task_id", None)}
    return {"values": update.values, **{name: value for name, value in named.items() if value}}
