"""Recognizing a database outage, and waiting out a short one."""

import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from django.db import InterfaceError, InternalError, OperationalError, connection

from agentserver.telemetry import metrics

P = ParamSpec("P")
T = TypeVar("T")

# InternalError is how a session that PostgreSQL ended for holding a lock too long shows.
DATABASE_FAULTS = (OperationalError, InterfaceError, InternalError)

RETRY_SECONDS = 30


def retry_during_outage(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `work` until PostgreSQL is back, for up to 30 seconds.

    `work` must be safe to repeat, and must open its own transaction.
    """
    deadline = None
    while True:
        try:
            return work(*args, **kwargs)
        except DATABASE_FAULTS:
            # From the first fault, since a graph may have kept the process frozen until then.
            deadline = deadline or time.monotonic() + RETRY_SECONDS
            if connection.in_atomic_block or time.monotonic() > deadline:
                raise
        connection.close()
        time.sleep(0.2)


def count_fault(error: Exception) -> None:
    """Add a fault to the metrics: once, though it may leave a thread and then become a response."""
    if not vars(error).get("counted"):
        vars(error)["counted"] = True
        metrics.pool_errors.add()
