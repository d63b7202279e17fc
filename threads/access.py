"""The one gate to threads, and the thread lock."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db.models import Q

from agentserver.core import db
from agentserver.core.auth import Caller
from agentserver.core.encoding import Json
from agentserver.core.errors import NotFound
from agentserver.core.rows import Columns
from threads import values
from threads.models import Thread

_LIGHT = Columns(Thread, defer=["values", "interrupts"])
_WHOLE = Columns(Thread)
_BY_ID = "WHERE thread_id = %(id)s"

# A frozen process must not hold the lock for good, so PostgreSQL ends its session.
_LOCK = f"""
    SELECT {_LIGHT.sql}, clock_timestamp(),
        set_config('idle_in_transaction_session_timeout', %(hold)s, true)
    FROM threads_thread {_BY_ID} FOR NO KEY UPDATE
"""
_LOCK_EXTRAS = ("now", "hold_limit")
_USER_CODE_SECONDS = 30


def allowed(caller: Caller, action: str, thread_id: UUID, value: Json | None = None) -> Q:
    """Ask the app's handler, which may edit `value`."""
    value = {} if value is None else value
    value["thread_id"] = thread_id
    return caller.authorize("threads", action, value)


def find(
    thread_id: UUID, among: Q | None = None, *, whole: bool = False, discarded: bool = False
) -> Thread:
    """`whole` loads the values too. `discarded` admits a finished stateless run's thread."""
    parameters = {"id": thread_id}
    if whole:
        thread = _WHOLE.one(_BY_ID, parameters, pages=values.PAGES_SQL)
    else:
        thread = _LIGHT.one(_BY_ID, parameters)
    if thread is None or (thread.discarded and not discarded):
        raise not_found(thread_id)
    return _if_among(thread, among)


def readable(caller: Caller, thread_id: UUID, *, whole: bool = False) -> Thread:
    return find(thread_id, allowed(caller, "read", thread_id), whole=whole)


def lock(thread_id: UUID, among: Q | None = None, *, brief: bool = False) -> Thread:
    """Take the lock until the transaction ends. `brief` promises that no user code runs in it."""
    if (thread := try_lock(thread_id, brief=brief)) is None or thread.discarded:
        raise not_found(thread_id)
    return _if_among(thread, among)


def try_lock(thread_id: UUID, *, brief: bool = False, wait: bool = True) -> Thread | None:
    found = db.execute(_LOCK if wait else f"{_LOCK} SKIP LOCKED", _lock_values(thread_id, brief))
    return _locked(found[0]) if found else None


def try_lock_with(
    thread_id: UUID, second: str, parameters: Json
) -> tuple[Thread | None, Sequence[Any]]:
    """A brief lock, and in the same statement the row of a second query, or else nulls.

    That query must refer to `thread.thread_id`, which makes it come second.
    """
    statement = f"SELECT * FROM ({_LOCK}) thread LEFT JOIN LATERAL ({second}) second ON true"
    for row in db.execute(statement, {**parameters, **_lock_values(thread_id, brief=True)}):
        width = len(_LIGHT) + len(_LOCK_EXTRAS)
        return _locked(row[:width]), row[width:]
    return None, ()


def _lock_values(thread_id: UUID, brief: bool) -> Json:
    hold = settings.LEASE_SECONDS + (0 if brief else _USER_CODE_SECONDS)
    return {"id": thread_id, "hold": str(int(hold * 1000))}


def _locked(row: Sequence[Any]) -> Thread:
    thread = _LIGHT.instance(row, _LOCK_EXTRAS)
    thread.now = max(thread.now, thread.updated_at + timedelta(microseconds=1))
    return thread


def searchable(caller: Caller, filters: Json) -> tuple[Q, Json]:
    """What the caller may find, and the filters as the app's handler has left them."""
    value = {"metadata": {}, "values": {}, "status": None, "limit": 0, "offset": 0, **filters}
    return caller.authorize("threads", "search", value), value


def not_found(thread_id: UUID) -> NotFound:
    return NotFound(f"Thread {thread_id} not found.")


def _if_among(thread: Thread, among: Q | None) -> Thread:
    if among and not Thread.with_discarded.filter(among, pk=thread.pk).exists():
        raise not_found(thread.pk)
    return thread
