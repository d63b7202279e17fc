"""Copying and measuring a thread with no more than the methods that every checkpointer has."""

from collections import defaultdict
from itertools import groupby
from operator import itemgetter
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple


async def listed(
    saver: BaseCheckpointSaver, config: RunnableConfig | None, **options: Any
) -> list[CheckpointTuple]:
    return [found async for found in saver.alist(config, **options)]


async def copy_thread(saver: BaseCheckpointSaver, source: str, target: str) -> None:
    history = await listed(saver, {"configurable": {"thread_id": source}})
    for found in sorted(history, key=lambda found: found.checkpoint["id"]):
        place = {"thread_id": target, "checkpoint_ns": _namespace(found)}
        if found.parent_config:
            place["checkpoint_id"] = found.parent_config["configurable"]["checkpoint_id"]
        versions = found.checkpoint["channel_versions"]
        copied = await saver.aput(
            {"configurable": place}, found.checkpoint, found.metadata, versions
        )
        await _copy_writes(saver, found, copied)


async def storage(saver: BaseCheckpointSaver, thread_id: str) -> dict[str, Any]:
    """Sizes as serialized, with each version of a channel counted once."""

    def size(value: Any) -> int:
        return len(saver.serde.dumps_typed(value)[1])

    history = await listed(saver, {"configurable": {"thread_id": thread_id}})
    versions: dict[str, dict[Any, int]] = defaultdict(dict)
    for found in history:
        for channel, value in found.checkpoint["channel_values"].items():
            version = found.checkpoint["channel_versions"].get(channel)
            versions[channel][_namespace(found), version] = size(value)
    headers = [({**found.checkpoint, "channel_values": {}}, found.metadata) for found in history]
    writes = [value for found in history for _, _, value in found.pending_writes or ()]
    return {
        "checkpoints": {"count": len(headers), "bytes": sum(map(size, headers))},
        "by_channel": {
            channel: {"versions": len(sizes), "bytes": sum(sizes.values())}
            for channel, sizes in versions.items()
        },
        "pending_writes": {"count": len(writes), "bytes": sum(map(size, writes))},
    }


async def _copy_writes(
    saver: BaseCheckpointSaver, found: CheckpointTuple, copied: RunnableConfig
) -> None:
    tasks = groupby(found.pending_writes or (), itemgetter(0))
    for position, (task_id, rows) in enumerate(tasks):
        # A write is numbered by its position, unless it is an error, an interrupt or the like.
        writes = sorted((row[1:] for row in rows), key=lambda write: write[0] in WRITES_IDX_MAP)
        # The real task path cannot be read back. This one keeps the order that it gave.
        await saver.aput_writes(copied, writes, task_id, f"{position:010}")


def _namespace(found: CheckpointTuple) -> str:
    return found.config["configurable"].get("checkpoint_ns", "")
