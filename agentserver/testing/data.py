"""Putting a test server's data back as it was after start-up.

Whole tables are copied, so that a project's own tables are covered, and so that what its migrations
or its lifespan made is there for every test.
"""

import time
from typing import Any

from django.core.cache import cache
from django.db import connection, transaction

from agentserver import db
from agentserver.auth.callers import UNRESTRICTED
from agentserver.auth.models import Secret
from agentserver.db.encryption.models import DataKey
from crons.models import Cron
from runs import operations as runs
from runs.models import UNFINISHED, CancelAction, ClaimCounter, Run, WorkerProcess
from threads import operations as threads
from threads.models import Thread

_COPIES = "agentserver_start"
_OF_THE_PROCESSES = [
    model._meta.db_table for model in (ClaimCounter, DataKey, Secret, WorkerProcess)
]
_STOP_SECONDS = 30

_TABLES = """
    SELECT quote_ident(relname), string_agg(quote_ident(attname), ', ')
    FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
    WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' AND relname <> ALL(%s)
        AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    GROUP BY relname
"""


def reset() -> None:
    """Remove every thread. The first call then copies the tables, and later ones restore them."""
    is_first = not _sql("SELECT 1 FROM pg_namespace WHERE nspname = %s", _COPIES)
    if not is_first:
        Cron.objects.update(enabled=False)
    _stop_runs()
    # A deadlock with one of the server's periodic tasks is retried, as an outage is.
    db.retry_during_outage(_delete_threads)
    db.retry_during_outage(_copy_tables if is_first else _restore_tables)
    cache.delete_pattern("*")  # type: ignore[attr-defined]


def _stop_runs() -> None:
    """Wait until they have ended, so that none writes to the store during the next test."""
    deadline = time.monotonic() + _STOP_SECONDS
    while Run.objects.filter(status__in=UNFINISHED).exists():
        if time.monotonic() > deadline:
            raise TimeoutError(f"A run did not stop within {_STOP_SECONDS} s of being cancelled.")
        runs.cancel_by_status(UNRESTRICTED, "all", CancelAction.INTERRUPT)
        time.sleep(0.02)


@transaction.atomic
def _delete_threads() -> None:
    """In the usual way, which also reaches Redis and a checkpointer of the project's own."""
    locked = Thread.with_discarded.select_for_update().order_by("pk")
    if found := list(locked.values_list("pk", flat=True)):
        threads.delete_locked(found)


@transaction.atomic
def _copy_tables() -> None:
    _sql(f"CREATE SCHEMA {_COPIES}")
    for table, _ in _sql(_TABLES, _OF_THE_PROCESSES):
        _sql(f"CREATE TABLE {_COPIES}.{table} AS TABLE {table}")


@transaction.atomic
def _restore_tables() -> None:
    copied = _sql("SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = %s", _COPIES)
    # As a replica, PostgreSQL checks no foreign key, so the order of the tables does not matter.
    _sql("SET LOCAL session_replication_role = replica")
    for table, columns in _sql(_TABLES, _OF_THE_PROCESSES):
        _sql(f"DELETE FROM {table}")
        if (table,) in copied:
            rows = f"SELECT {columns} FROM {_COPIES}.{table}"
            _sql(f"INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE {rows}")


def _sql(statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []
