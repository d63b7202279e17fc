"""The built-in checkpointer, as LangGraph sees it."""

import random
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
)

from agentserver import db
from threads.checkpoints import maintenance, pruning, reading, values, writing
from threads.checkpoints.known import Known
from threads.checkpoints.metadata import without_secrets
from threads.checkpoints.reading import Address
from threads.checkpoints.writing import Change, NewCheckpoint, NewWrites

T = TypeVar("T")
# Not `secrets`, whose system call lets another thread take over, nor the seedable global one.
_suffixes = random.Random()


class Saver(BaseCheckpointSaver[str]):
    """The checkpointer for all but runs.

    It has no fence and remembers no checkpoint. Every method is safe on any thread, a loop's
    included.
    """

    def get_next_version(self, current: str | int | None, channel: None) -> str:
        count = int(str(current or 0).partition(".")[0])
        return f"{count + 1:010}.{_suffixes.getrandbits(32):08x}"  # The suffix tells forks apart.

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._call(self._get, Address.of(config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._run(self._get, Address.of(config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        for stored in self._call(self._list, config, filter, before, limit):
            yield stored.decoded(self.serde)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        def decoded() -> Sequence[CheckpointTuple]:
            return [each.decoded(self.serde) for each in self._list(config, filter, before, limit)]

        for found in await self._run(decoded):
            yield found

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, Any]:
        return self._call(self._histories, Address.of(config), channels)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, Any]:
        return await self._run(self._histories, Address.of(config), channels)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        new = self._new_checkpoint(config, checkpoint, metadata, new_versions)
        self._store(new)
        return new.address.config()

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        new = self._new_checkpoint(config, checkpoint, metadata, new_versions)
        await self._astore(new)
        return new.address.config()

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self._store(self._new_writes(config, writes, task_id, task_path))

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await self._astore(self._new_writes(config, writes, task_id, task_path))

    def delete_thread(self, thread_id: str) -> None:
        db.call(maintenance.delete_threads, [str(thread_id)])

    async def adelete_thread(self, thread_id: str) -> None:
        await db.run(self.delete_thread, thread_id)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        db.call(maintenance.delete_runs, run_ids)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await db.run(self.delete_for_runs, run_ids)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        db.call(maintenance.copy_thread, str(source_thread_id), str(target_thread_id))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await db.run(self.copy_thread, source_thread_id, target_thread_id)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"strategy must be 'keep_latest' or 'delete', not {strategy!r}")
        for thread_id in map(str, thread_ids):
            db.call(
                pruning.keep_latest if strategy == "keep_latest" else self.delete_thread,
                thread_id,
            )

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await db.run(self.prune, thread_ids, strategy=strategy)

    def _call(self, work: Callable[..., T], *arguments: Any) -> T:
        return db.call(work, *arguments)

    async def _run(self, work: Callable[..., T], *arguments: Any) -> T:
        return await db.run(work, *arguments)

    def _read(self, query: Any, *arguments: Any) -> Any:
        return query(*arguments)

    def _known(self) -> Known | None:
        return None

    def _splitter(self, address: Address) -> values.Splitter:
        if not (known := self._known()):
            return values.Splitter(self.serde, bytes)
        return values.Splitter(self.serde, known.pool(address).held, known.huge_text)

    def _store(self, change: Change) -> None:
        db.call(writing.store, [change])

    async def _astore(self, change: Change) -> None:
        await db.run(writing.store, [change])

    def _run_id(self, metadata: CheckpointMetadata) -> UUID:
        try:
            return UUID(str(metadata.get("run_id")))
        except ValueError:
            return writing.NO_RUN

    def _get(self, address: Address) -> CheckpointTuple | None:
        stored = next(iter(self._read(reading.checkpoints, address)), None)
        if known := self._known():
            known.read(address, stored)
        return stored.decoded(self.serde) if stored else None

    def _histories(self, address: Address, channels: Sequence[str]) -> Mapping[str, Any]:
        found = self._read(reading.histories, address, channels)
        if known := self._known():
            known.pool(address).learn(found.items)
        return found.decoded(self.serde)

    def _list(
        self,
        config: RunnableConfig | None,
        metadata: dict[str, Any] | None,
        before: RunnableConfig | None,
        limit: int | None,
    ) -> Sequence[reading.Stored]:
        address = Address.of(config, default_namespace=None) if config else Address()
        before_id = get_checkpoint_id(before) if before else None
        return self._read(reading.checkpoints, address, limit, before_id or None, metadata)

    def _new_checkpoint(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> NewCheckpoint:
        """Serialize a checkpoint at once and in full, since the next node may edit it in place."""
        header: dict[str, Any] = dict(checkpoint)
        header["channel_versions"] = dict(checkpoint["channel_versions"])
        held, parent = header.pop("channel_values"), Address.of(config)
        metadata = get_checkpoint_metadata(without_secrets(config), metadata)
        splitter = self._splitter(parent)
        return NewCheckpoint(
            address=parent.at(checkpoint["id"]),
            parent_id=parent.checkpoint_id,
            run_id=self._run_id(metadata),
            metadata=metadata,
            header=header,
            changed={
                channel: splitter.channel(held[channel]) if channel in held else None
                for channel in new_versions
            },
            unchanged=held,
            splitter=splitter,
        )

    def _new_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, path: str
    ) -> NewWrites:
        split = self._splitter(address := Address.of(config)).split
        dumped = [
            (WRITES_IDX_MAP[channel], channel, values.dump(self.serde, value))
            if channel in WRITES_IDX_MAP
            else (index, channel, split(value))
            for index, (channel, value) in enumerate(writes)
        ]
        return NewWrites(address, task_id, path, dumped)
