"""PostgreSQL functions that Django has no expression for."""

from datetime import datetime
from typing import Any

from django.db import connection
from django.db.models import DateTimeField, Func, TextField, Value
from django.db.models.sql import Query


class ClockTimestamp(Func):
    """The database's time at this instant, where `Now` gives the statement's start."""

    template = "clock_timestamp()"
    output_field = DateTimeField()


class IdleTransactionLimit(Func):
    """Has PostgreSQL end the session if this transaction idles for longer than `seconds`.

    Select it along with a lock, so that a frozen process cannot hold that lock for good.
    """

    template = "set_config('idle_in_transaction_session_timeout', %(expressions)s, true)"
    output_field = TextField()

    def __init__(self, seconds: float) -> None:
        super().__init__(Value(str(int(seconds * 1000))))


def evaluate(function: Func) -> Any:
    """The value of a function that needs no table."""
    sql, parameters = Query(None).get_compiler(connection=connection).compile(function)
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {sql}", parameters)
        return cursor.fetchone()[0]


def now() -> datetime:
    """The time on the database's clock, which all processes share."""
    return evaluate(ClockTimestamp())
