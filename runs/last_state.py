"""Reading what an attempt left behind. A failure to read it must never keep its run from ending."""

import asyncio
import logging

from agentserver.auth.callers import User
from agentserver.background import eventloop
from agentserver.db import DATABASE_FAULTS, encryption
from agentserver.graphs import headers
from agentserver.runtime import backends
from runs.models import Run
from threads import state
from threads.snapshots import Summary

logger = logging.getLogger(__name__)

# A graph factory that hung the run will hang this too.
_TIMEOUT_SECONDS = 20


async def aread_summary(run: Run, user: User | None) -> Summary | None:
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            with (
                headers.forwarding(run.private.get("configurable", {})),
                encryption.under(encryption.context_of(run.config)),
            ):
                return await state.summarize(run.thread_id, run.config, user)
    except DATABASE_FAULTS:
        raise
    except (Exception, SystemExit) as error:
        logger.warning("The state that run %s left cannot be read: %r", run.pk, error)
        return None


def read_summary(run: Run) -> Summary | None:
    return eventloop.call(aread_summary(run, run.user))


def checkpoint_id(run: Run) -> str | None:
    """The id of the thread's latest checkpoint. It builds no graph, which may be what crashed."""
    head = {"thread_id": str(run.thread_id), "checkpoint_ns": ""}
    try:
        stored = backends.checkpointer().get_tuple({"configurable": head})
    except DATABASE_FAULTS:
        raise
    except Exception as error:
        logger.warning("The checkpoint that run %s left cannot be read: %r", run.pk, error)
        return None
    return stored.checkpoint["id"] if stored else None
