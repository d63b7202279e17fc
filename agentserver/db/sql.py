"""Running the few hand-written queries, and sending a transaction's writes in few round trips."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

import psycopg
from django.db import connections, transaction
from psycopg.errors import FeatureNotSupported

P = ParamSpec("P")
T = TypeVar("T")

UNCHANGED = "true /* unchanged */"
"""A condition for each `write` to carry. It lets an `optimistic` transaction be one statement."""

_Parameters = Mapping[str, Any]
_Statement = tuple[str, _Parameters]


class _ThisThread(threading.local):
    held_writes: dict[str, _Statement] | None = None
    """By table."""
    held_locks: list[_Statement] | None = None
    """Set in an `optimistic` transaction, until PostgreSQL is told of it."""


class _Changed(BaseException):
    """A row was changed between its read and its lock. No handler of errors must catch this."""


_this_thread = _ThisThread()


def execute(
    statement: str, parameters: _Parameters, *, binary: bool = False
) -> list[tuple[Any, ...]]:
    """Run a statement in any open transaction and give its rows, with `jsonb` columns as text.

    Unlike Django's cursor it binds on the server, so psycopg prepares what it sees twice.
    `binary` halves the transfer of `bytea`, and suits only statements that give no JSON type.
    """
    _send_what_is_held()
    values: list[Any] = []
    return _execute(_bound(statement, parameters, values), values, binary)


def write(table: str, statement: str, parameters: _Parameters) -> None:
    """Run a statement that changes one table and reads no other, now or `writing_together`."""
    if (held := _this_thread.held_writes) is None:
        execute(statement, parameters)
        return
    if table in held:  # The parts of one statement have no order.
        _send_what_is_held()
    held[table] = statement, parameters


@contextmanager
def writing_together() -> Iterator[None]:
    """Within a transaction, hold each `write` until the next query, and send them as one."""

    def before_a_query(run: Any, *arguments: Any) -> Any:
        _send_what_is_held()
        return run(*arguments)

    if _this_thread.held_writes is not None:
        yield
        return
    _this_thread.held_writes = {}
    try:
        with connections["default"].execute_wrapper(before_a_query):
            yield
        if _this_thread.held_writes:
            _send_what_is_held(is_last=True)
    finally:
        _this_thread.held_writes = None


def optimistic(work: Callable[P, T]) -> Callable[P, T]:
    """Run a function in a transaction that locks its rows as late as it can.

    `prepared.get` reads a row without its lock. The lock is taken with the next other statement,
    and if that is the last one, the transaction needs no BEGIN or COMMIT. If the row has changed by
    then, the function is called once more, and locks as it goes.
    """

    @wraps(work)
    def in_a_transaction(*args: P.args, **kwargs: P.kwargs) -> T:
        if not connections["default"].in_atomic_block:
            with suppress(_Changed), transaction.atomic(), _holding_locks(), writing_together():
                return work(*args, **kwargs)
        with transaction.atomic(), writing_together():
            return work(*args, **kwargs)

    return in_a_transaction


def locks_can_wait() -> bool:
    return _this_thread.held_locks is not None and not _this_thread.held_writes


def read_ahead(statement: str, parameters: _Parameters) -> list[tuple[Any, ...]]:
    """While `locks_can_wait`, read without beginning the transaction."""
    values: list[Any] = []
    with _on_its_own():
        return _execute(_bound(statement, parameters, values), values)


def lock_later(statement: str, parameters: _Parameters) -> None:
    """While `locks_can_wait`, hold a statement that locks a row, and gives it if it is as read."""
    assert _this_thread.held_locks is not None
    _this_thread.held_locks.append((statement, parameters))


@contextmanager
def _holding_locks() -> Iterator[None]:
    _this_thread.held_locks = []
    try:
        yield
    finally:
        _this_thread.held_locks = None


@contextmanager
def _on_its_own() -> Iterator[None]:
    """psycopg sends BEGIN with a transaction's first statement, and no COMMIT if none was sent."""
    raw = connections["default"].connection
    raw.autocommit = True
    try:
        yield
    finally:
        with suppress(psycopg.Error):  # The connection is lost, which the statement has reported.
            raw.autocommit = False


def _send_what_is_held(*, is_last: bool = False) -> None:
    locks, _this_thread.held_locks = _this_thread.held_locks or [], None
    writes = dict(held := _this_thread.held_writes or {})
    held.clear()
    if locks and not all(UNCHANGED in statement for statement, _ in writes.values()):
        _send(locks, {})
        _send([], writes)
    elif locks and is_last:
        with _on_its_own():
            _send(locks, writes)
    elif locks or writes:
        _send(locks, writes)


def _send(locks: list[_Statement], writes: dict[str, _Statement]) -> None:
    values: list[Any] = []
    # PostgreSQL tests the conditions in this order, so it takes the locks in this order too.
    taken = " AND ".join(f"EXISTS ({_bound(*lock, values)})" for lock in locks) or "true"
    parts = "".join(f", to_{table} AS ({_bound(*each, values)})" for table, each in writes.items())
    parts = parts.replace(UNCHANGED, "(TABLE unchanged)")
    ((unchanged,),) = _execute(
        f"WITH unchanged AS MATERIALIZED (SELECT {taken}){parts} TABLE unchanged", values
    )
    if not unchanged:
        raise _Changed


def _bound(statement: str, parameters: _Parameters, values: list[Any]) -> str:
    """The statement with numbers for its parameters, which are added to `values`."""
    numbered, names = _numbered(statement, len(values))
    values += [parameters[name] for name in names]
    return numbered


@lru_cache(maxsize=1024)
def _numbered(statement: str, after: int) -> tuple[str, list[str]]:
    """Turn `%(name)s` into `$n`. psycopg would do so anew at each use of a long statement."""
    names = list(dict.fromkeys(re.findall(r"%\((\w+)\)s", statement)))
    return statement % {name: f"${after + n}" for n, name in enumerate(names, 1)}, names


def _execute(statement: str, values: list[Any], binary: bool = False) -> list[tuple[Any, ...]]:
    connection = connections["default"]
    connection.ensure_connection()
    with connection.wrap_database_errors, psycopg.RawCursor(connection.connection) as cursor:
        try:
            cursor.execute(statement, values, binary=binary)
        except FeatureNotSupported as error:
            # A migration changed a column of a prepared statement. A new connection will do.
            cursor.connection.close()
            raise psycopg.OperationalError(str(error)) from error
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []
