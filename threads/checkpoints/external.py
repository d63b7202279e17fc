"""A checkpointer other than ours, made callable from any thread and any loop."""

import asyncio
from collections.abc import AsyncIterator, Collection, Coroutine, Iterator, Sequence
from copy import copy
from inspect import signature
from typing import Any, Self, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)

from agentserver import db
from agentserver.api.errors import Invalid
from threads.checkpoints import portable
from threads.checkpoints.fence import Fence
from threads.checkpoints.metadata import without_secrets

T = TypeVar("T")

CAPABILITIES = {
    "rollback": ("adelete_for_runs", "rolling back a run"),
    "prune": ("aprune", "the keep_latest strategy"),
}


def implements(saver: BaseCheckpointSaver, method: str) -> bool:
    # Older versions of the base class lack the optional methods.
    return getattr(type(saver), method, None) is not getattr(BaseCheckpointSaver, method, None)


class ExternalSaver(BaseCheckpointSaver):
    """Wraps another saver, and calls only its async methods, on the loop that opened it."""

    def __init__(self, inner: BaseCheckpointSaver, home: asyncio.AbstractEventLoop) -> None:
        super().__init__(serde=inner.serde)
        self.inner, self._home = inner, home
        self._fence: Fence | None = None
        self._takes_task_path = "task_path" in signature(inner.aput_writes).parameters

    def fenced(self, fence: Fence) -> Self:
        clone = copy(self)
        clone._fence = fence
        return clone

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        clone = copy(self)
        clone.inner = self.inner.with_allowlist(extra_allowlist)
        clone.serde = clone.inner.serde
        return clone

    def require(self, capability: str) -> None:
        method, feature = CAPABILITIES[capability]
        if not implements(self.inner, method):
            raise Invalid(
                f"The checkpointer, {type(self.inner).__name__}, does not support {capability}: "
                f"{feature} needs its {method} method."
            )

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.inner.get_next_version(current, channel)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if self._fence:
            self._fence.listener.before_read(config["configurable"].get("checkpoint_ns", ""))
        return await self._at_home(self.inner.aget_tuple(config))

    async def alist(
        self, config: RunnableConfig | None, **options: Any
    ) -> AsyncIterator[CheckpointTuple]:
        for found in await self._at_home(portable.listed(self.inner, config, **options)):
            yield found

    async def aget_delta_channel_history(self, **arguments: Any) -> Any:
        return await self._at_home(self.inner.aget_delta_channel_history(**arguments))

    async def aget_transcript(self, **arguments: Any) -> Any:
        return await self._at_home(self.inner.aget_transcript(**arguments))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if self._fence:
            self._fence.listener.before_checkpoint(config, checkpoint["id"])
        await self._check_lease()
        put = self.inner.aput(without_secrets(config), checkpoint, metadata, new_versions)
        return await self._at_home(put)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        if writes:
            if self._fence:
                self._fence.listener.before_writes(config, task_id, writes)
            await self._check_lease()
            path = [task_path] if self._takes_task_path else []
            await self._at_home(self.inner.aput_writes(config, writes, task_id, *path))

    async def adelete_thread(self, thread_id: str) -> None:
        await self._at_home(self.inner.adelete_thread(thread_id))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        self.require("rollback")
        await self._at_home(self.inner.adelete_for_runs(run_ids))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        self.require("prune")
        try:
            await self._at_home(self.inner.aprune(thread_ids, strategy=strategy))
        except NotImplementedError as error:  # The stock saver, of a thread with a DeltaChannel.
            raise Invalid(f"The checkpointer cannot prune this thread: {error}") from None

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        if implements(self.inner, "acopy_thread"):
            await self._at_home(self.inner.acopy_thread(source_thread_id, target_thread_id))
        else:
            await portable.copy_thread(self, source_thread_id, target_thread_id)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.wait_for(self.aget_tuple(config))

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        return iter(self.wait_for(portable.listed(self.inner, config, **options)))

    def get_delta_channel_history(self, **arguments: Any) -> Any:
        return self.wait_for(self.aget_delta_channel_history(**arguments))

    def get_transcript(self, **arguments: Any) -> Any:
        return self.wait_for(self.aget_transcript(**arguments))

    def put(self, *arguments: Any, **named: Any) -> RunnableConfig:
        return self.wait_for(self.aput(*arguments, **named))

    def put_writes(self, *arguments: Any, **named: Any) -> None:
        self.wait_for(self.aput_writes(*arguments, **named))

    def delete_thread(self, thread_id: str) -> None:
        self.wait_for(self.adelete_thread(thread_id))

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        db.release_connection()
        return asyncio.run_coroutine_threadsafe(work, self._home).result()

    async def _at_home(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._home))

    async def _check_lease(self) -> None:
        """Refuse a write from an attempt that has lost its run.

        Not a true fence: the lease can still run out between this check and the write.
        """
        fence = self._fence
        if fence and not await db.run(
            db.retry_during_outage, db.execute, fence.statement, fence.parameters
        ):
            raise fence.lost()
