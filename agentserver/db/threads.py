"""The threads on which the server's synchronous code runs. Both kinds share the connection pool.

A *database thread* only talks to PostgreSQL, so its work ends whatever user code is doing.
A *request thread* may also wait for user code, such as an auth handler or a graph factory. It
holds no connection meanwhile, and there are many such threads, so a slow handler delays nobody.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Literal, ParamSpec, TypeVar

from django.conf import settings
from django.db import connection, connections

from agentserver.db import pool
from agentserver.db.outage import DATABASE_FAULTS, count_fault
from agentserver.telemetry import metrics

P = ParamSpec("P")
T = TypeVar("T")

MOST_REQUEST_THREADS = 1000

# A request that user code makes while another request waits for it gets a "nested" thread.
_Kind = Literal["database", "request", "nested"]


class _ThisThread(threading.local):
    kind: _Kind | None = None


_this_thread = _ThisThread()


def submit(work: Callable[[], T]) -> Future[T]:
    """Start work on a database thread."""
    return _submit("database", work)


async def run(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Do database work from a coroutine."""
    return await asyncio.wrap_future(submit(partial(work, *args, **kwargs)))


def call(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Do database work from any thread, an event loop's included, in its transaction if any."""
    if _this_thread.kind or connection.in_atomic_block:
        return work(*args, **kwargs)
    return submit(partial(work, *args, **kwargs)).result()


def submit_request(work: Callable[[], T], *, nested: bool = False) -> Future[T]:
    """Start work that may wait for user code. `nested` says that user code is waiting for it."""
    return _submit("nested" if nested else "request", work)


async def run_request(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Do work that may wait for user code, from a coroutine."""
    return await asyncio.wrap_future(submit_request(partial(work, *args, **kwargs)))


def release_connection() -> None:
    """Return this thread's connection to the pool before a wait, unless a transaction needs it."""
    if _this_thread.kind and not connection.in_atomic_block:
        connection.close()


def release_for_user_code() -> None:
    """Return the connection before waiting for user code, and refuse a wait that could deadlock."""
    if _this_thread.kind == "database":
        raise RuntimeError("A database thread must not wait for user code. Use run_request.")
    if _this_thread.kind and connection.in_atomic_block:
        raise RuntimeError("User code must run before the transaction begins.")
    release_connection()


def _submit(kind: _Kind, work: Callable[[], T]) -> Future[T]:
    if pool.usage() == (settings.POSTGRES_POOL_SIZE, 0):
        metrics.pool_queued.add()
    return _executor(kind).submit(contextvars.copy_context().run, _with_connection, work)


@cache
def _executor(kind: _Kind) -> ThreadPoolExecutor:
    def prepare_thread() -> None:
        _this_thread.kind = kind
        pool.use_on_this_thread()

    most = settings.POSTGRES_POOL_SIZE if kind == "database" else MOST_REQUEST_THREADS
    return ThreadPoolExecutor(most, kind, prepare_thread)


def _with_connection(work: Callable[[], T]) -> T:
    try:
        return work()
    except DATABASE_FAULTS as error:
        count_fault(error)
        raise
    finally:
        connections.close_all()
