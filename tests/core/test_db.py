"""The server's threads and their connection pool."""

import threading
from datetime import UTC, datetime

import psycopg
import pytest
from django.conf import settings
from django.db import DataError, OperationalError, connection, transaction

from agentserver import db
from agentserver.background import eventloop
from tests.harness import eventually


@pytest.fixture
def sql():
    with psycopg.connect(settings.DATABASE_URI, autocommit=True) as other:
        other.execute("CREATE TABLE numbers AS SELECT 1 AS number")
        yield other
        other.execute("DROP TABLE numbers")


def numbers():
    return [number for (number,) in db.execute("SELECT number FROM numbers", {})]


def on_a_request_thread(work):
    return db.submit_request(work).result(60)


def test_one_statement_takes_values_of_changing_types_and_is_prepared():
    values = [1, None, 2**40, 1, None, 2**40, 1]

    def work():
        found = [db.execute("SELECT %(n)s::bigint", {"n": value})[0][0] for value in values]
        count = "SELECT count(*) FROM pg_prepared_statements WHERE statement = 'SELECT $1::bigint'"
        return found, db.execute(count, {})

    assert db.call(work) == (values, [(3,)])


def test_a_moment_comes_back_as_it_went():
    moment = datetime(2030, 1, 2, 3, 4, 5, 120_000, UTC)
    assert db.call(db.execute, "SELECT %(at)s::timestamptz", {"at": moment}) == [(moment,)]


def test_a_statement_joins_the_open_transaction_even_as_its_first(sql):
    @transaction.atomic
    def work():
        db.execute("INSERT INTO numbers VALUES (2)", {})
        db.execute("SELECT 1 / 0", {})

    with pytest.raises(DataError):
        db.call(work)
    assert db.call(numbers) == [1]


def test_a_changed_column_type_passes_like_an_outage(sql):
    def work():
        assert numbers() == numbers() == [1]
        sql.execute("ALTER TABLE numbers ALTER number TYPE bigint")
        return db.retry_during_outage(numbers)

    assert db.call(work) == [1]


def test_a_lost_connection_is_an_operational_error_and_is_replaced():
    with pytest.raises(OperationalError):
        db.call(db.execute, "SELECT pg_terminate_backend(pg_backend_pid())", {})
    assert db.call(db.execute, "SELECT 1", {}) == [(1,)]


def test_connections_that_died_in_the_pool_are_never_handed_out(sql):
    together = threading.Barrier(3)

    def backend():
        [(pid,)] = db.execute("SELECT pg_backend_pid()", {})
        together.wait(60)
        return pid

    for each in [db.submit(backend) for _ in range(3)]:
        sql.execute("SELECT pg_terminate_backend(%s, 30000)", [each.result(60)])
    assert [db.call(numbers) for _ in range(20)] == [[1]] * 20


def test_waiting_for_user_code_holds_no_connection():
    async def handler():
        return db.usage()

    def view():
        db.execute("SELECT 1", {})
        return eventloop.call(handler())

    eventually(lambda: len(set(on_a_request_thread(view))) == 1)  # All of them are idle.


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_user_code_is_refused_where_waiting_for_it_could_deadlock():
    async def handler():
        pass

    with pytest.raises(RuntimeError, match="before the transaction"):
        on_a_request_thread(transaction.atomic(lambda: eventloop.call(handler())))
    with pytest.raises(RuntimeError, match="database thread"):
        db.call(lambda: eventloop.call(handler()))


def test_other_threads_do_not_draw_on_the_pool():
    connection.ensure_connection()
    assert connection.pool is None
    assert db.call(lambda: connection.pool.max_size) == settings.POSTGRES_POOL_SIZE
