"""Reading what an attempt left behind. A failure to read it must never keep its run from ending."""

import asyncio
import logging

from agentserver.core import backends, bridge, headers
from agentserver.core.auth import User
from agentserver.core.errors import DATABASE_FAULTS
from runs.models import Run
from threads import state
from threads.snapshots import Summary

logger = logging.getLogger(__name__)

# A graph factory that hung the run will hang this too. It is less than a thread's lock may be held.
_PATIENCE_SECONDS = 20


async def summary(run: Run, user: User | None) -> Summary | None:
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            with headers.forwarding(run.private.get("configurable", {})):
                return Summary.of(await state.fetch(run.thread_id, run.config, user))
    except DATABASE_FAULTS:
        raise
    except (Exception, SystemExit) as error:
        logger.warning("The state that run %s left cannot be read: %r", run.pk, error)
        return None


def summary_now(run: Run) -> Summary | None:
    return bridge.call(summary(run, run.user))


def last_checkpoint_id(run: Run) -> str | None:
    """Builds no graph, since that may be what killed the worker."""
    head = {"thread_id": str(run.thread_id), "checkpoint_ns": ""}
    try:
        stored = backends.checkpointer().get_tuple({"configurable": head})
    except DATABASE_FAULTS:
        raise
    except Exception as error:
        logger.warning("The checkpoint that run %s left cannot be read: %r", run.pk, error)
        return None
    return stored.checkpoint["id"] if stored else None
