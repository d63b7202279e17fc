"""What the other apps use. Call the synchronous functions holding the thread's row lock."""

from collections.abc import Iterable
from typing import Any, Literal
from uuid import UUID

from langgraph.checkpoint.base import BaseCheckpointSaver

from agentserver.core import backends
from threads.checkpoints import upkeep
from threads.checkpoints.fence import Fence, LeaseLost
from threads.checkpoints.run_saver import RunSaver

__all__ = [
    "Fence",
    "LeaseLost",
    "copy_thread",
    "delete_threads",
    "for_run",
    "keep_latest",
    "require",
    "roll_back",
    "storage",
]


def for_run(fence: Fence) -> BaseCheckpointSaver:
    return RunSaver(fence, backends.checkpointer().serde)


def require(capability: Literal["rollback", "prune"]) -> None:
    """The built-in checkpointer has every capability."""


def delete_threads(thread_ids: Iterable[UUID | str]) -> None:
    upkeep.delete_threads([str(thread_id) for thread_id in thread_ids])


def roll_back(thread_id: UUID | str, run_id: UUID) -> None:
    upkeep.roll_back(str(thread_id), run_id)


def copy_thread(source: UUID | str, target: UUID | str) -> None:
    upkeep.copy_thread(str(source), str(target))


def keep_latest(thread_id: UUID | str) -> None:
    """Not while a run is executing on the thread: it may be building on an older checkpoint."""
    upkeep.keep_latest(str(thread_id))


def storage(thread_id: UUID | str) -> dict[str, Any]:
    sections = upkeep.storage(str(thread_id))
    total = sum(section["bytes"] for section in sections.values())
    return {"thread_id": str(thread_id), "total_bytes": total, **sections}
