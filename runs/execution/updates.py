"""Checking that the state accepts a command's update, before the graph is given it.

LangGraph stores the update before it applies it, so a bad one would ruin the thread.
"""

from copy import copy, deepcopy
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple, copy_checkpoint
from langgraph.errors import InvalidUpdateError

from agentserver.compat import COMMAND_TASK
from agentserver.db import DATABASE_FAULTS
from agentserver.graphs import Graph
from agentserver.node.errors import NodeDied


class RefusedUpdateError(InvalidUpdateError):
    pass


async def check_update(graph: Graph, base: CheckpointTuple, update: Any) -> None:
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

    saver: Any = copy(graph.checkpointer)
    saver.aget_tuple = aget_tuple
    try:
        await graph.with_checkpointer(saver).state(base.config)
    except (*DATABASE_FAULTS, NodeDied):
        raise
    except Exception as error:
        raise RefusedUpdateError(f"The state does not accept the update: {error}") from error
