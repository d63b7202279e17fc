"""All that the server asks of a graph. The packages `python` and `node` implement it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import StateSnapshot, StateUpdate

from agentserver.compat import Drain
from agentserver.encoding import Json

Breakpoints = Literal["*"] | Sequence[str]
Durability = Literal["sync", "async", "exit"]


@dataclass(frozen=True)
class Outline:
    """The facts about a graph's structure that the server needs."""

    nodes: Sequence[str]
    interrupt_before: Breakpoints
    interrupt_after: Breakpoints
    private_keys: list[str]
    """The keys of the state that the output schema leaves out."""
    untracked_keys: set[str]
    """The keys of the state that no checkpoint holds."""
    graph_nodes: set[str]
    """The nodes that are graphs themselves."""


@dataclass(frozen=True, kw_only=True)
class StreamOptions:
    """How to run a graph, and what to stream from it."""

    context: Json
    durability: Durability
    interrupt_before: Breakpoints | None
    interrupt_after: Breakpoints | None
    drain: Drain
    format: Literal["parts", "callbacks", "protocol"] = "parts"
    """LangGraph's stream parts, LangChain's callback events (v2), or protocol events (v3)."""
    modes: Sequence[str] = ()
    """LangGraph's stream modes. Protocol events always cover all of them, in subgraphs too."""
    subgraphs: bool = False
    report_step: Callable[[Json], Awaitable[None]] | None = None
    """For a graph in another process, whose steps LangChain's callbacks here cannot see."""


class Graph(ABC):
    """A graph that is open for one use. A `config` names the thread, and perhaps a checkpoint."""

    @property
    @abstractmethod
    def checkpointer(self) -> BaseCheckpointSaver: ...

    @abstractmethod
    def with_checkpointer(self, checkpointer: BaseCheckpointSaver) -> "Graph":
        """The same graph, reading and writing through another saver."""

    @property
    @abstractmethod
    def outline(self) -> Outline: ...

    @abstractmethod
    def subgraphs(
        self, namespace: str | None = None, *, recurse: bool = False
    ) -> "dict[str, Graph]":
        """The graphs that its nodes run, by namespace."""

    @abstractmethod
    def stream(self, input: Any, config: Any, options: StreamOptions) -> AsyncGenerator[Any, None]:
        """Run the graph. Closing the generator stops it."""

    @abstractmethod
    async def state(self, config: Any, *, subgraphs: bool = False) -> StateSnapshot: ...

    @abstractmethod
    async def history(
        self, config: Any, *, limit: int, before: str | None, metadata: Json | None
    ) -> list[StateSnapshot]:
        """Past states, newest first, from before a checkpoint id and with matching metadata."""

    @abstractmethod
    async def update_state(self, config: Any, supersteps: list[list[StateUpdate]]) -> Any:
        """Write checkpoints as if nodes had, and give the config of the last."""

    @abstractmethod
    async def reduce(self, key: str, value: Any, update: Any) -> Any:
        """What a key of the state would hold after an update. Nothing is stored."""

    @abstractmethod
    async def schemas(self) -> Json:
        """The JSON Schemas of its input, output, state and context. Each may be None."""

    @abstractmethod
    async def check_tool_call(self, name: str, arguments: Json) -> list[str] | None:
        """What its tool of this name would refuse in the arguments. None if it has none."""

    @abstractmethod
    async def drawing(self, config: Any, xray: int | bool) -> Json:
        """Its nodes and edges, with subgraphs unfolded to the depth `xray`."""
