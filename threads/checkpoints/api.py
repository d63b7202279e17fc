"""What the other apps use, whatever the backend.

Call the functions that change a thread in the transaction that holds its row lock.
"""

from asyncio import CancelledError
from collections.abc import Callable, Iterable
from typing import Any, Literal
from uuid import UUID

from langgraph.checkpoint.base import BaseCheckpointSaver

from agentserver.runtime import backends
from threads.checkpoints import config, deletion, maintenance, measuring, portable, pruning
from threads.checkpoints.draft import DraftSaver
from threads.checkpoints.external import ExternalSaver
from threads.checkpoints.fence import Fence, LeaseLost, Listener
from threads.checkpoints.models import PendingDeletion
from threads.checkpoints.run_saver import RunSaver

__all__ = [
    "DraftSaver",
    "Fence",
    "LeaseLost",
    "Listener",
    "copy_thread",
    "delete_threads",
    "draft",
    "flush",
    "for_run",
    "is_blank",
    "keep_from",
    "keep_latest",
    "purge",
    "require",
    "roll_back",
    "start_afresh",
    "storage",
]


def for_run(
    fence: Fence, batch_key: str | None = None, blank: str | None = None
) -> BaseCheckpointSaver:
    """The checkpointer for one attempt.

    `batch_key` and `blank` are as `RunSaver` describes them. The first calls for `flush`.
    """
    if external := _external():
        return external.fenced(fence)
    return RunSaver(fence, backends.checkpointer().serde, batch_key, blank)


def is_blank(thread_id: str) -> str:
    """SQL for whether the built-in tables hold no checkpoint of the thread in this column."""
    return f"""(
        SELECT true FROM checkpoints_checkpoint WHERE thread_id = {thread_id}::text
        ORDER BY namespace, checkpoint_id LIMIT 1
    ) IS NULL"""


def draft(*, fresh: bool = False) -> DraftSaver:
    return DraftSaver(backends.checkpointer(), fresh=fresh)


async def flush(saver: BaseCheckpointSaver) -> None:
    """Wait until a run's batched writes are stored.

    It outlasts one cancellation, since the run's last state is read as soon as this ends.
    """
    if isinstance(saver, RunSaver):
        try:
            await saver.flush()
        except CancelledError:
            await saver.flush()
            raise


def require(capability: Literal["rollback", "prune"]) -> None:
    if external := _external():
        external.require(capability)


def delete_threads(thread_ids: Iterable[UUID | str]) -> None:
    doomed = [str(thread_id) for thread_id in thread_ids]
    if external := _external():
        for thread_id in doomed:
            external.delete_thread(thread_id)
    elif config.deferred_deletion().enqueues:
        deletion.enqueue(doomed)
    else:
        maintenance.delete_threads(doomed)


def purge(thread_ids: Iterable[UUID | str]) -> None:
    """Delete checkpoints without deferral, and those that an earlier backend left here too."""
    doomed = [str(thread_id) for thread_id in thread_ids]
    if _external():
        delete_threads(doomed)
    PendingDeletion.objects.filter(pk__in=doomed).delete()
    maintenance.delete_threads(doomed)


def start_afresh(thread_id: UUID | str) -> None:
    """Clear what a deleted thread with the same id left.

    Call it in the transaction that inserts the thread.
    """
    deletion.finish_now(str(thread_id))


def roll_back(thread_id: UUID | str, run_id: UUID) -> None:
    if external := _external():
        external.wait_for(external.adelete_for_runs([str(run_id)]))
    else:
        maintenance.roll_back(str(thread_id), run_id)


def copy_thread(source: UUID | str, target: UUID | str) -> None:
    if external := _external():
        external.wait_for(external.acopy_thread(str(source), str(target)))
    else:
        maintenance.copy_thread(str(source), str(target))


def keep_latest(thread_id: UUID | str) -> None:
    """Drop a thread's history.

    No run may be executing on it, since that may be building on an older checkpoint.
    """
    if external := _external():
        external.wait_for(external.aprune([str(thread_id)]))
    else:
        pruning.keep_latest(str(thread_id))


def keep_from(thread_id: UUID | str, first_kept: Callable[[list[str]], str]) -> list[str]:
    """Drop the history before the checkpoint that is chosen among the root graph's sorted ids.

    It gives the ids that are left. As with `keep_latest`, no run may be executing on the thread.
    """
    return pruning.keep_from(str(thread_id), first_kept)


def storage(thread_id: UUID | str) -> dict[str, Any]:
    if external := _external():
        found = external.wait_for(portable.storage(external, str(thread_id)))
    else:
        found = measuring.storage(str(thread_id))
    by_channel = found.pop("by_channel")
    found["channel_values"] = {
        "count": sum(channel["versions"] for channel in by_channel.values()),
        "bytes": sum(channel["bytes"] for channel in by_channel.values()),
        "by_channel": by_channel,
    }
    total = sum(section["bytes"] for section in found.values())
    return {"thread_id": str(thread_id), "total_bytes": total, **found}


def _external() -> ExternalSaver | None:
    saver = backends.checkpointer()
    return saver if isinstance(saver, ExternalSaver) else None
