"""A thread's latest state as its graph reads it, from the source or from our saver."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from agentserver import graphs
from agentserver.auth.callers import User
from agentserver.background import eventloop
from agentserver.encoding import Json, plain
from agentserver.graphs import stored
from agentserver.importing.sources.base import History, Key, Saved
from threads import state
from threads.checkpoints.reading import Address
from threads.snapshots import Summary


class SourceSaver(BaseCheckpointSaver):
    """One thread of the source, as a checkpointer that can only be read."""

    def __init__(self, history: History, serde: SerializerProtocol) -> None:
        super().__init__(serde=serde)
        self._history = history

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread_id, namespace, checkpoint_id = Address.of(config)
        if checkpoint_id:
            saved = self._history.get(Key(checkpoint_id, namespace or ""))
        else:
            saved = self._history.head(namespace or "")
        return self._built(thread_id, saved) if saved else None

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self.get_tuple, config)

    async def alist(
        self, config: RunnableConfig | None, *, limit: int | None = None, **_: Any
    ) -> AsyncIterator[CheckpointTuple]:
        """The newest checkpoints of all namespaces, which is all that reading a state asks for."""
        assert config
        for checkpoint_id, namespace in self._history.keys[::-1][:limit]:
            address = Address(Address.of(config).thread_id, namespace, checkpoint_id)
            if found := await self.aget_tuple(address.config()):
                yield found

    def _built(self, thread_id: str | None, saved: Saved) -> CheckpointTuple:
        def built(value: Any) -> Any:
            return self.serde.loads_typed(self.serde.dumps_typed(value))

        checkpoint = built({**saved.checkpoint, "channel_values": None})
        held = {name: built(value) for name, value in saved.checkpoint["channel_values"].items()}
        checkpoint["channel_values"] = held
        address = Address(thread_id, saved.key.namespace, saved.key.checkpoint_id)
        return CheckpointTuple(
            address.config(),
            checkpoint,
            dict(saved.metadata),  # type: ignore[arg-type]
            address.at(saved.parent_id).config() if saved.parent_id else None,
            [(task, channel, built(value)) for task, channel, value in saved.pending_writes()],
        )


@dataclass(frozen=True)
class Reader:
    """Reads one thread's state with one graph, from whichever saver it is given."""

    thread_id: Any
    config: Json
    user: User | None

    def summary(self, saver: BaseCheckpointSaver) -> Summary:
        if graphs.exists(self.config["configurable"]["graph_id"]):
            return eventloop.call(state.summarize(self.thread_id, self.config, self.user, saver))
        return eventloop.call(self._without_graph(saver))

    def missing_nodes(self, saver: BaseCheckpointSaver) -> list[str]:
        """The nodes at which the thread waits, and that the graph lacks."""
        return eventloop.call(state.nodes(self.thread_id, self.config, self.user, saver))[1]

    def agrees(self, theirs: Summary, source: SourceSaver, ours: BaseCheckpointSaver) -> bool:
        """Whether our state is the source's, apart from what a reducer makes up at each read."""
        expected, found = _shown(theirs), _shown(self.summary(ours))
        return expected == found or _agrees(expected, _shown(self.summary(source)), found)

    async def _without_graph(self, saver: BaseCheckpointSaver) -> Summary:
        head = await saver.aget_tuple(Address(str(self.thread_id), "").config())
        assert head
        return Summary.of(await stored.snapshot(saver, head))


def _shown(summary: Summary) -> Any:
    return plain([summary.checkpoint_id, summary.values, summary.interrupts, summary.has_next])


def _agrees(first: Any, second: Any, found: Any) -> bool:
    """Whether `found` has all that two reads of the source have in common."""
    if first == second:
        return found == first
    if not type(first) is type(second) is type(found):
        return False
    if isinstance(first, dict):
        return list(first) == list(second) == list(found) and all(
            _agrees(first[key], second[key], found[key]) for key in first
        )
    if isinstance(first, list):
        return len(first) == len(second) == len(found) and all(map(_agrees, first, second, found))
    return True
