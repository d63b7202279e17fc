"""Running the few hand-written queries: the claim, leases, checkpoints and pgvector."""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import psycopg
from django.db import connections
from psycopg.errors import FeatureNotSupported

_Parameters = Mapping[str, Any]


class _ThisThread(threading.local):
    held_writes: dict[str, tuple[str, _Parameters]] | None = None
    """By table."""


_this_thread = _ThisThread()


def execute(
    statement: str, parameters: _Parameters, *, binary: bool = False
) -> list[tuple[Any, ...]]:
    """Run a statement in any open transaction and give its rows, with `jsonb` columns as text.

    Unlike Django's cursor it binds on the server, so psycopg prepares what it sees twice.
    `binary` halves the transfer of `bytea`, and suits only statements that give no JSON type.
    """
    _send_held_writes()
    numbered, names = _numbered(statement, 0)
    return _execute(numbered, [parameters[name] for name in names], binary)


def write(table: str, statement: str, parameters: _Parameters) -> None:
    """Run a statement that changes one table and reads no other, now or `writing_together`."""
    if (held := _this_thread.held_writes) is None:
        execute(statement, parameters)
        return
    if table in held:  # The parts of one statement have no order.
        _send_held_writes()
    held[table] = statement, parameters


@contextmanager
def writing_together() -> Iterator[None]:
    """Within a transaction, hold each `write` until the next query, and send them as one."""

    def before_a_query(run: Any, *arguments: Any) -> Any:
        _send_held_writes()
        return run(*arguments)

    _send_held_writes()
    outer, _this_thread.held_writes = _this_thread.held_writes, {}
    try:
        with connections["default"].execute_wrapper(before_a_query):
            yield
        _send_held_writes()
    finally:
        _this_thread.held_writes = outer


def _send_held_writes() -> None:
    if not (held := _this_thread.held_writes):
        return
    parts: list[str] = []
    values: list[Any] = []
    for table, (statement, parameters) in held.items():
        numbered, names = _numbered(statement, len(values))
        parts.append(f"to_{table} AS ({numbered})")
        values += [parameters[name] for name in names]
    held.clear()
    _execute(f"WITH {', '.join(parts)} SELECT", values)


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
