"""LangGraph stores a command's update before it applies it, so a bad one would ruin the thread."""

from copy import copy, deepcopy
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple, copy_checkpoint
from langgraph.errors import InvalidUpdateError

from agentserver.core.compat import COMMAND_TASK
from agentserver.core.errors import DATABASE_FAULTS


class RefusedUpdateError(InvalidUpdateError):
    pass


async def try_update(graph: Any, base: CheckpointTuple, update: Any) -> None:
    """Read the checkpoint as it would be with the update stored, and store nothing."""
    pairs = update.items() if isinstance(update, dict) else update
    writes: list[Any] = [*(base.pending_writes or []), *((COMMAND_TASK, *pair) for pair in pairs)]
    as_if = base._replace(
        checkpoint=copy_checkpoint(base.checkpoint), pending_writes=deepcopy(writes)
    )

    async def aget_tuple(config: Any) -> CheckpointTuple | None:
        if config["configurable"].get("checkpoint_id") == base.checkpoint["id"]:
            return as_if
        return await graph.checkpointer.aget_tuple(config)

    saver = copy(graph.checkpointer)
    saver.aget_tuple = aget_tuple
    try:
        await graph.copy({"checkpointer": saver}).aget_state(base.config)
    except DATABASE_FAULTS:
        raise
    except Exception as error:
        raise RefusedUpdateError(f"The state does not accept the update: {error}") from error
