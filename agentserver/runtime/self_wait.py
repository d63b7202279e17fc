"""Recognising a run that calls this server about its own thread.

A thread executes one run at a time, so such a run must not wait for another. The SDK clients of
graph code name their run in a header. Only the server can judge it, since a client may be calling
another server that has a thread of the same id.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from uuid import UUID

import httpx

from agentserver.api.errors import Conflict

HEADER = "x-agentserver-calling-run"

_current: ContextVar[tuple[UUID, UUID]] = ContextVar("calling_run")


class SelfWaitError(Conflict):
    """A run asked to wait for another run on its own thread."""

    def __init__(self) -> None:
        super().__init__(
            "A run cannot wait for a run on its own thread: the thread executes one run at a time, "
            "so the wait would never end. Use another thread, or none, or start the run with "
            "runs.create and do not wait for it."
        )


@contextmanager
def executing(run_id: UUID, thread_id: UUID) -> Iterator[None]:
    """Mark the code inside the block as part of this run."""
    outer = _current.set((run_id, thread_id))
    try:
        yield
    finally:
        _current.reset(outer)


def add_header(request: httpx.Request) -> None:
    """Name the current run on an SDK request that concerns the runs of its own thread."""
    run_id, thread_id = _current.get((None, None))
    if run_id and f"/threads/{thread_id}/runs" in request.url.path.lower():
        request.headers[HEADER] = str(run_id)
