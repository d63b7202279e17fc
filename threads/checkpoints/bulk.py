"""A checkpointer that takes a whole history, and stores many checkpoints in each statement."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.base import SerializerProtocol

from threads.checkpoints import writing
from threads.checkpoints.known import Known
from threads.checkpoints.reading import Address
from threads.checkpoints.saver import Saver


class BulkSaver(Saver):
    """For a thread with no checkpoints yet. Nothing that is put can be read before `flush`."""

    def __init__(self, serde: SerializerProtocol, thread_id: str) -> None:
        super().__init__(serde=serde)
        self._changes: list[writing.Change] = []
        self._memory = Known()
        self._memory.read(Address(thread_id, ""), None)

    def put_numbered(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[int, str, Any]],
        task_id: str,
        task_path: str,
    ) -> None:
        """Put a task's writes under the numbers that another saver gave them."""
        new = self._new_writes(config, [write[1:] for write in writes], task_id, task_path)
        numbered = [
            (own if own < 0 else given[0], channel, part)
            for given, (own, channel, part) in zip(writes, new.writes, strict=True)
        ]
        self._store(replace(new, writes=numbered))

    def flush(self) -> None:
        changes, self._changes = self._changes, []
        writing.store(changes, known=self._memory)

    def _known(self) -> Known:
        return self._memory

    def _store(self, change: writing.Change) -> None:
        self._changes.append(change)
