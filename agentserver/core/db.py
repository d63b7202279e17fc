"""The database pool: a bounded set of lasting threads, each with its own connection.

All ORM work in a serving process happens on these threads, so the process never holds more than
LANGGRAPH_POSTGRES_POOL_MAX_SIZE connections, and nothing holds one while it waits.
"""

import asyncio
import contextvars
import queue
import re
import select
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any, ParamSpec, TypeVar

from django.conf import settings
from django.db import connection, connections
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from agentserver.core.errors import DATABASE_FAULTS, count_database_fault
from agentserver.core.pool import Pool
from agentserver.core.statements import MomentLoader, Row, Statements
from agentserver.core.telemetry import metrics

P = ParamSpec("P")
T = TypeVar("T")

OUTAGE_PATIENCE_SECONDS = 30


class _ThreadRole(threading.local):
    uses_database = False


_role = _ThreadRole()


class Loan:
    """A waiting thread, lent to the coroutine it waits for, which so joins its transaction."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._open = True

    def offer(self, work: Callable[[], T]) -> Future[T] | None:
        with self._lock:
            if not self._open:
                return None
            future: Future[T] = Future()
            self._jobs.put(partial(_fulfil, future, work))
            return future

    def end(self) -> None:
        with self._lock:
            self._open = False
            self._jobs.put(None)

    def serve(self) -> None:
        before, _role.uses_database = _role.uses_database, True
        try:
            while job := self._jobs.get():
                job()
        finally:
            _role.uses_database = before


current_loan: contextvars.ContextVar[Loan | None] = contextvars.ContextVar("loan", default=None)


async def run(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Do database work from a coroutine."""
    return await asyncio.wrap_future(submit(partial(function, *args, **kwargs)))


def call(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Do database work from any thread, an event loop's own included."""
    if _role.uses_database:
        return function(*args, **kwargs)
    return submit(partial(function, *args, **kwargs)).result()


def patiently(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """On a pool thread: repeat work that is safe to repeat until a short outage has passed."""
    deadline = time.monotonic() + OUTAGE_PATIENCE_SECONDS
    while True:
        try:
            return function(*args, **kwargs)
        except DATABASE_FAULTS:
            if connection.in_atomic_block or time.monotonic() > deadline:
                raise
        time.sleep(0.2)
        drop_dead_connection()


def execute(statement: str, parameters: Mapping[str, Any]) -> list[Row]:
    """Run hot-path SQL, bound on the server and prepared where that is safe.

    `jsonb` columns come back as text. The statement joins any open `transaction.atomic`.
    """
    numbered, names = _numbered(statement)
    return execute_numbered(numbered, [parameters[name] for name in names])


def execute_numbered(
    statement: bytes, values: Sequence[Any], *, keep_plan: bool = True
) -> list[Row]:
    wrapper = connections["default"]
    if wrapper.connection is None:
        wrapper.ensure_connection()
    with wrapper.wrap_database_errors:
        return vars(wrapper)["statements"].rows(statement, values, keep_plan)


@lru_cache(maxsize=256)
def _numbered(statement: str) -> tuple[bytes, list[str]]:
    """With $1 for %(name)s."""
    names = list(dict.fromkeys(re.findall(r"%\((\w+)\)s", statement)))
    return (statement % {name: f"${at}" for at, name in enumerate(names, 1)}).encode(), names


def drop_dead_connection() -> None:
    """An idle connection has nothing to read unless the server has hung up: no round trip."""
    wrapper = connections["default"]
    if (raw := wrapper.connection) is None:
        return
    if not raw.closed:
        poller = select.poll()
        poller.register(raw.fileno(), select.POLLIN)
        if not poller.poll(0):
            return
    with suppress(*DATABASE_FAULTS):
        wrapper.close()


@cache
def _pool() -> Pool:
    return Pool(settings.POSTGRES_POOL_SIZE, "database")


def submit(work: Callable[[], T]) -> Future[T]:
    """Start database work without waiting for it."""
    in_context = partial(contextvars.copy_context().run, work)
    loan = current_loan.get()
    if lent := loan and loan.offer(in_context):
        return lent
    future: Future[T] = Future()
    if not _pool().put(partial(_fulfil, future, partial(_on_live_connection, in_context))):
        metrics.pool_queued.add()
    return future


def usage() -> tuple[int, int]:
    """How many of the pool's threads exist, and how many are at work."""
    return _pool().threads, _pool().busy


def _on_live_connection(work: Callable[[], T]) -> T:
    _role.uses_database = True
    try:
        drop_dead_connection()
        return work()
    except DATABASE_FAULTS as error:
        count_database_fault(error)
        raise


def _fulfil(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)


@receiver(connection_created)
def _equip(connection: Any, **_: Any) -> None:
    if connection.alias != "default":  # A database of the project's own.
        return
    raw = connection.connection
    raw.adapters.register_loader("timestamptz", MomentLoader)
    connection.statements = Statements(raw)
    # A pooler announces a process id of its own, and may hand each transaction another backend.
    with connection.wrap_database_errors:
        (backend,) = raw.execute("SELECT pg_backend_pid()").fetchone()
    connection.statements.prepares = (
        settings.PREPARED_STATEMENTS and backend == raw.info.backend_pid
    )
