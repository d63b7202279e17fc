"""A checkpointer that keeps its writes in memory, to be stored later in one transaction."""

from collections.abc import AsyncIterator, Sequence
from copy import deepcopy
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_metadata,
)

from threads.checkpoints.metadata import without_secrets
from threads.checkpoints.reading import Address


class DraftSaver(BaseCheckpointSaver):
    """Shows the stored checkpoints as they would be with its own writes added.

    A state edit runs the graph's code on one, and so needs no lock until it calls `commit`.
    With `fresh` it shows nothing that is stored, which suits a thread that does not exist yet.
    """

    def __init__(self, stored: BaseCheckpointSaver, *, fresh: bool = False) -> None:
        super().__init__(serde=stored.serde)
        self._stored, self._fresh = stored, fresh
        self._calls: list[tuple[Any, tuple[Any, ...]]] = []
        self._checkpoints: dict[Address, CheckpointTuple] = {}
        self._writes: dict[Address, dict[tuple[str, int], tuple[str, str, Any]]] = {}

    def commit(self) -> None:
        """Store all that was written. Call it in the transaction that holds the thread's lock."""
        for store, arguments in self._calls:
            store(*arguments)

    def has_its_parents(self) -> bool:
        """Whether the stored checkpoints on which the drafted ones build are still there."""
        parents = [each.parent_config for each in self._checkpoints.values() if each.parent_config]
        stored = [each for each in parents if Address.of(each) not in self._checkpoints]
        return all(self._stored.get_tuple(each) for each in stored)

    def with_allowlist(self, extra_allowlist: Any) -> "DraftSaver":
        self._stored = self._stored.with_allowlist(extra_allowlist)
        return self

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self._stored.get_next_version(current, channel)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        checkpoint = deepcopy(checkpoint)  # The next reducer may change a value in place.
        self._calls.append((self._stored.put, (config, checkpoint, metadata, dict(new_versions))))
        parent = Address.of(config)
        address = parent.at(checkpoint["id"])
        self._checkpoints[address] = CheckpointTuple(
            address.config(),
            checkpoint,
            get_checkpoint_metadata(without_secrets(config), metadata),
            parent.config() if parent.checkpoint_id else None,
        )
        return address.config()

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        writes = deepcopy(list(writes))
        self._calls.append((self._stored.put_writes, (config, writes, task_id, task_path)))
        pending = self._writes.setdefault(Address.of(config), {})
        for position, (channel, value) in enumerate(writes):
            # As in every saver: an error or an answer is replaced, and a result is written once.
            key = task_id, WRITES_IDX_MAP.get(channel, position)
            if key[1] < 0 or key not in pending:
                pending[key] = task_id, channel, value

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        wanted = Address.of(config)
        drafted = [
            found
            for address, found in self._checkpoints.items()
            if address == wanted or (not wanted.checkpoint_id and address[:2] == wanted[:2])
        ]
        if drafted:
            return self._with_writes(deepcopy(drafted[-1]))
        stored = None if self._fresh else await self._stored.aget_tuple(config)
        return stored and self._with_writes(stored)

    async def aget_delta_channel_history(self, **arguments: Any) -> Any:
        # The base class walks one checkpoint at a time, and so sees the drafted ones.
        source: Any = super() if self._calls or self._fresh else self._stored
        return await source.aget_delta_channel_history(**arguments)

    async def alist(
        self, config: RunnableConfig | None, **options: Any
    ) -> AsyncIterator[CheckpointTuple]:
        """Lists only what is stored."""
        if not self._fresh:
            async for found in self._stored.alist(config, **options):
                yield found

    def _with_writes(self, found: CheckpointTuple) -> CheckpointTuple:
        drafted = deepcopy(list(self._writes.get(Address.of(found.config), {}).values()))
        return found._replace(pending_writes=[*(found.pending_writes or []), *drafted])
