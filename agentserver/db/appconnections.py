"""Care of the database connections that an app's own ORM calls open.

Django keeps a connection for each thread and tidies up after each request. Nodes, tools and
handlers run outside any request, so the tidying is done here.
"""

import select
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar

from django.db import Error, connections
from django.db.backends.signals import connection_created

P = ParamSpec("P")
T = TypeVar("T")

_local = threading.local()


class ClosingExecutor(ThreadPoolExecutor):
    """Threads for the app's synchronous code. A job's connections are closed when it ends."""

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return super().submit(_then_close, partial(function, *args, **kwargs))


def _then_close(job: Callable[[], T]) -> T:
    try:
        return job()
    finally:
        with suppress(Error):
            connections.close_all()


def look_after() -> None:
    """Cover the threads that others own, such as the async ORM's and those of FastAPI."""
    connection_created.connect(_adopt)


class _OpenedHere:
    """A thread's connections. It is dropped when the thread ends, which closes them."""

    def __init__(self) -> None:
        self.connections: set[Any] = set()
        weakref.finalize(self, _close, self.connections).atexit = False


def _adopt(connection: Any, **_: Any) -> None:
    if getattr(connection, "pool", None):  # A pool looks after its own.
        return
    if not hasattr(_local, "opened"):
        _local.opened = _OpenedHere()
    _local.opened.connections.add(connection)
    if connection.vendor == "postgresql":
        # Django calls this before each query and transaction, but checks only once a request.
        connection.close_if_health_check_failed = partial(_close_if_dead, connection)


def _close_if_dead(connection: Any) -> None:
    """Between transactions, give up a connection that the server has ended, for a new one."""
    raw = connection.connection
    if raw is None or connection.in_atomic_block or not connection.autocommit:
        return
    if not raw.closed:
        # An idle connection seldom has anything to read, so this seldom costs a round trip.
        poller = select.poll()
        poller.register(raw.fileno(), select.POLLIN)
        if not poller.poll(0) or connection.is_usable():
            return
    with suppress(Error):
        connection.close()


def _close(opened: set[Any]) -> None:
    for connection in opened:
        connection.inc_thread_sharing()
        with suppress(Error):
            connection.close()
