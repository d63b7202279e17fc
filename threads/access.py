"""Finding a thread that the caller is authorized for, and locking it."""

import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import wraps
from typing import ParamSpec, TypeVar
from uuid import UUID

from django.conf import settings
from django.db.models import Q, QuerySet

from agentserver import db
from agentserver.api.errors import Conflict, NotFound
from agentserver.auth.callers import Caller
from agentserver.db import encryption, prepared
from agentserver.encoding import Json
from threads import values
from threads.models import Thread

P = ParamSpec("P")
T = TypeVar("T")

_EXTERNAL_CHECKPOINTER_SECONDS = 30
_MOST_TRIES = 50


class ThreadChanged(Conflict):
    default_detail = "Other requests keep changing the thread. Try again."


def allowed(caller: Caller, action: str, thread_id: UUID, value: Json | None = None) -> Q:
    """Ask the app's handler, which may edit `value`."""
    value = {} if value is None else value
    value["thread_id"] = thread_id
    return caller.authorize("threads", action, value)


def find(
    thread_id: UUID, among: Q | None = None, *, whole: bool = False, discarded: bool = False
) -> Thread:
    """Get a thread, or raise 404.

    `whole` loads the values too. `discarded` admits a finished stateless run's thread.
    """
    thread = _get(_to_read, thread_id, among, whole)
    if thread is None or (thread.discarded and not discarded):
        raise not_found(thread_id)
    return thread


def readable(caller: Caller, thread_id: UUID, *, whole: bool = False) -> Thread:
    return find(thread_id, allowed(caller, "read", thread_id), whole=whole)


def peek(thread_id: UUID) -> Thread | None:
    """The thread if it exists, with no handler asked, for an operation under `retry_if_changed`."""
    return Thread.with_discarded.defer("values").filter(pk=thread_id).first()


def lock(thread_id: UUID, among: Q | None = None, *, brief: bool = False) -> Thread:
    """Take the thread's lock until the transaction ends. `snapshots.save` stores any changes.

    `brief` promises that the transaction calls no external checkpointer, so that a frozen process
    loses the lock sooner.
    """
    if (thread := try_lock(thread_id, among, brief=brief)) is None or thread.discarded:
        raise not_found(thread_id)
    return thread


def try_lock(
    thread_id: UUID, among: Q | None = None, *, brief: bool = False, wait: bool = True
) -> Thread | None:
    longest_hold = settings.LEASE_SECONDS + (0 if brief else _EXTERNAL_CHECKPOINTER_SECONDS)
    if thread := _get(_to_lock, thread_id, among, longest_hold, wait):
        _set_now(thread)
    return thread


def lock_free(thread_ids: Sequence[UUID], among: Q) -> list[Thread]:
    """Lock those of the threads that nobody else has locked, as `lock` would each."""
    free = _to_lock(settings.LEASE_SECONDS + _EXTERNAL_CHECKPOINTER_SECONDS, wait=False)
    threads = list(free.filter(among, pk__in=thread_ids, discarded=False))
    for thread in threads:
        _set_now(thread)
    return threads


def _set_now(thread: Thread) -> None:
    thread.now = max(vars(thread)["clock"], thread.updated_at + timedelta(microseconds=1))


def _get(
    query: Callable[..., QuerySet[Thread]], thread_id: UUID, among: Q | None, *arguments: object
) -> Thread | None:
    if among:
        thread = next(iter(query(*arguments).filter(among, pk=thread_id)), None)
    else:
        thread = prepared.get(query, thread_id, *arguments)
    encryption.adopt(thread and thread.metadata)  # All that is written to it is under its key.
    return thread


def _to_read(whole: bool) -> QuerySet[Thread]:
    threads = Thread.with_discarded.all()
    return values.with_pages(threads) if whole else threads.defer("values", "interrupts")


def _to_lock(longest_hold: float, wait: bool) -> QuerySet[Thread]:
    return (
        # What is not loaded is not written back, unless it has been set.
        Thread.with_discarded.defer("values", "interrupts", "config", "run_config")
        .annotate(clock=db.ClockTimestamp(), limit=db.IdleTransactionLimit(longest_hold))
        .select_for_update(no_key=True, skip_locked=not wait)
    )


def retry_if_changed(operation: Callable[P, T]) -> Callable[P, T]:
    """Start an operation again whenever it raises `ThreadChanged`.

    User code never runs under the thread's lock. An operation that needs both reads the thread,
    runs the user code, and only then locks the thread and checks that what it read still holds.
    """

    @wraps(operation)
    def retrying(*args: P.args, **kwargs: P.kwargs) -> T:
        for tries in range(_MOST_TRIES):
            with suppress(ThreadChanged):
                return operation(*args, **kwargs)
            db.release_connection()
            time.sleep(random.uniform(0, min(0.005 * 2**tries, 0.5)))
        raise ThreadChanged

    return retrying


def searchable(caller: Caller, filters: Json) -> tuple[Q, Json]:
    """What the caller may find, and the filters as the app's handler has left them."""
    value = {"metadata": {}, "values": {}, "status": None, "limit": 0, "offset": 0, **filters}
    return caller.authorize("threads", "search", value), value


def not_found(thread_id: UUID) -> NotFound:
    return NotFound(f"Thread {thread_id} not found.")
