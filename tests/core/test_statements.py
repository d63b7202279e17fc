import signal
from contextlib import closing
from datetime import UTC, datetime

import psutil
import psycopg
import pytest
from django.db import DataError, OperationalError, connection, transaction

from agentserver.core import db, statements
from agentserver.embedded import EmbeddedServices
from tests.harness import eventually, scratch_dir
from tests.harness.dev import is_alive


@pytest.fixture(autouse=True)
def table():
    connection.close()
    db.execute("CREATE TEMPORARY TABLE numbers AS SELECT 1 AS number", {})
    yield
    connection.close()


def numbers():
    return [number for (number,) in db.execute("SELECT number FROM numbers", {})]


def prepared():
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_prepared_statements")
        return cursor.fetchone()[0]


def test_one_statement_takes_values_of_changing_types():
    values = [1, None, 2**40, 1, None, 2**40, 1]
    found = [db.execute("SELECT %(n)s::bigint", {"n": value})[0][0] for value in values]
    assert (found, prepared()) == (values, 3)


def test_a_moment_comes_back_as_it_went():
    moment = datetime(2030, 1, 2, 3, 4, 5, 120_000, UTC)
    assert db.execute("SELECT %(at)s::timestamptz", {"at": moment}) == [(moment,)]


def test_a_statement_joins_the_open_transaction_even_as_its_first():
    with pytest.raises(DataError), transaction.atomic():
        db.execute("INSERT INTO numbers VALUES (2)", {})
        db.execute("SELECT 1 / 0", {})
    assert numbers() == [1]


def test_prepared_statements_are_bounded(monkeypatch):
    monkeypatch.setattr(statements, "MOST_REMEMBERED", 5)
    for number in range(20):
        assert [db.execute(f"SELECT {number}", {}) for _ in range(3)] == [[(number,)]] * 3
    assert 0 < prepared() <= 5


def test_a_changed_column_type_passes_like_an_outage():
    assert numbers() == numbers() == [1]
    db.execute("ALTER TABLE numbers ALTER number TYPE bigint", {})
    assert db.patiently(numbers) == numbers() == [1]


def test_a_lost_connection_is_an_operational_error():
    with pytest.raises(OperationalError):
        db.execute("SELECT pg_terminate_backend(pg_backend_pid())", {})
    with pytest.raises(OperationalError):
        numbers()
    db.drop_dead_connection()
    assert db.execute("SELECT 1", {}) == [(1,)]


def test_a_backend_that_quit_with_a_last_warning_is_an_operational_error():
    """As at a crash. libpq reports the failed write, with no SQLSTATE and no bad status."""
    with (
        EmbeddedServices(scratch_dir(), valkey=False, durable=False) as services,
        closing(psycopg.connect(services.postgres.uri, autocommit=True)) as raw,
    ):
        backend = psutil.Process(raw.info.backend_pid)
        backend.parent().send_signal(signal.SIGQUIT)
        eventually(lambda: not is_alive(backend))
        with pytest.raises(psycopg.OperationalError):
            statements.Statements(raw).rows(b"SELECT 1", [], keep_plan=True)
