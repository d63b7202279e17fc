"""The built-in checkpointer as one attempt at a run uses it: fenced, batched and retried."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from agentserver import db
from threads.checkpoints.batching import BatchWriter
from threads.checkpoints.fence import Fence
from threads.checkpoints.known import Known
from threads.checkpoints.reading import Address
from threads.checkpoints.saver import Saver
from threads.checkpoints.writing import Change, NewCheckpoint, NewWrites

T = TypeVar("T")


class RunSaver(Saver):
    """The saver of one attempt.

    With `batch_key`, a thread's id, the steps of its root graph are stored behind the graph.
    LangGraph's `async` durability waits for none of those, but would send them one at a time.
    Whoever asks for that must `flush` at the end.

    `blank` is the id of a thread that is known to have no checkpoint, which saves the first read.
    """

    def __init__(
        self,
        fence: Fence,
        serde: SerializerProtocol,
        batch_key: str | None = None,
        blank: str | None = None,
    ) -> None:
        super().__init__(serde=serde)
        self._writer = BatchWriter(fence)  # Shared with the copies that `with_allowlist` makes.
        self._batch_key = batch_key
        self._unwritten = {Address(blank, "")} if blank else set()  # Shared with the copies too.

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if (address := Address.of(config)) not in self._unwritten:
            return await super().aget_tuple(config)
        self._unwritten.clear()
        self._writer.fence.listener.before_read("")
        self._known().read(address, None)
        return None

    async def flush(self) -> None:
        if stored := self._writer.flush():
            await asyncio.wrap_future(stored)

    def _call(self, work: Callable[..., T], *arguments: Any) -> T:
        if stored := self._writer.flush():
            stored.result()
        return super()._call(work, *arguments)

    async def _run(self, work: Callable[..., T], *arguments: Any) -> T:
        await self.flush()
        return await super()._run(work, *arguments)

    def _get(self, address: Address) -> CheckpointTuple | None:
        self._writer.fence.listener.before_read(address.namespace or "")
        return super()._get(address)

    def _read(self, query: Any, *arguments: Any) -> Any:
        return db.retry_during_outage(query, *arguments)

    def _known(self) -> Known:
        return self._writer.known

    def _store(self, change: Change) -> None:
        self._writer.submit(change).result()

    async def _astore(self, change: Change) -> None:
        if not (self._can_wait(change) and self._writer.gather(change)):
            await asyncio.wrap_future(self._writer.submit(change))

    def _can_wait(self, change: Change) -> bool:
        """Whether a write may be stored behind the graph.

        That of a subgraph, an error, an interrupt or an answer may not.
        """
        if change.address[:2] != (self._batch_key, ""):
            return False
        return isinstance(change, NewCheckpoint) or all(index >= 0 for index, *_ in change.writes)

    def _new_checkpoint(self, config: Any, checkpoint: Any, *rest: Any) -> NewCheckpoint:
        self._unwritten.clear()
        self._writer.fence.listener.before_checkpoint(config, checkpoint["id"])
        return super()._new_checkpoint(config, checkpoint, *rest)

    def _new_writes(self, config: Any, writes: Any, task_id: str, path: str) -> NewWrites:
        self._writer.fence.listener.before_writes(config, task_id, writes)
        return super()._new_writes(config, writes, task_id, path)

    def _run_id(self, metadata: CheckpointMetadata) -> UUID:
        return self._writer.fence.run_id
