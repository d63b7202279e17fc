"""A transaction that locks late must end as if it had locked at once."""

import threading
import uuid

import psycopg
import pytest
from django.conf import settings
from django.db import connection, transaction
from psycopg.pq import TransactionStatus

from agentserver import db
from agentserver.db import prepared
from tests.harness import eventually
from threads import access, operations
from threads.models import Thread


@pytest.fixture
def other():
    with psycopg.connect(settings.DATABASE_URI, autocommit=True) as other:
        other.execute("CREATE TABLE tries (number integer)")
        yield other
        other.execute("DROP TABLE tries")


@pytest.fixture
def key():
    db.call(operations.insert, key := uuid.uuid4(), {})
    return key


def count_up(key, meanwhile=lambda: None, *, kind="held"):
    """Add one to a column. Gives the value that each try read, and those of tries that counted."""
    seen, committed = [], []

    @db.optimistic
    def work():
        seen.append((thread := access.lock(key)).log_number)
        if len(seen) == 1:
            meanwhile()
        transaction.on_commit(lambda: committed.append(seen[-1]))
        condition = "true" if kind == "unconditional" else db.UNCHANGED
        db.write("tries", f"INSERT INTO tries SELECT %(n)s WHERE {condition}", {"n": seen[-1]})
        thread.log_number += 1
        prepared.update(thread)
        if kind == "then a query":
            assert Thread.objects.get(pk=key).log_number == seen[-1] + 1

    db.call(work)
    return seen, committed


def stored(other, key):
    tries = [number for (number,) in other.execute("SELECT number FROM tries")]
    query = "SELECT log_number FROM threads_thread WHERE thread_id = %s"
    return tries, other.execute(query, [key]).fetchone()[0]


def set_to_ten(other, key):
    other.execute("UPDATE threads_thread SET log_number = 10 WHERE thread_id = %s", [key])


KINDS = pytest.mark.parametrize("kind", ["held", "unconditional", "then a query"])


@KINDS
def test_an_unchanged_row_takes_one_try_and_is_not_locked_meanwhile(other, key, kind):
    def is_free():
        assert connection.connection.info.transaction_status == TransactionStatus.IDLE

    assert count_up(key, is_free, kind=kind) == ([0], [0])
    assert stored(other, key) == ([0], 1)


@KINDS
def test_a_change_after_the_read_leaves_nothing_of_the_first_try(other, key, kind):
    assert count_up(key, lambda: set_to_ten(other, key), kind=kind) == ([0, 10], [10])
    assert stored(other, key) == ([10], 11)


@KINDS
@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_a_change_under_way_is_waited_for(other, key, kind, end):
    def end_once_waited_for():
        eventually(lambda: other.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())
        other.execute(end)

    other.execute("BEGIN")
    set_to_ten(other, key)
    (ending := threading.Thread(target=end_once_waited_for)).start()
    outcome = count_up(key, kind=kind)
    ending.join()

    assert outcome == (([0, 10], [10]) if end == "COMMIT" else ([0], [0]))
    assert stored(other, key) == (([10], 11) if end == "COMMIT" else ([0], 1))


def test_an_error_undoes_what_was_sent_and_what_was_held(other, key):
    @db.optimistic
    def work():
        access.lock(key)
        for number in range(2):  # The second write to a table sends the first.
            db.write("tries", f"INSERT INTO tries SELECT {number} WHERE {db.UNCHANGED}", {})
        raise ValueError

    with pytest.raises(ValueError):
        db.call(work)
    assert stored(other, key) == ([], 0)


def test_many_at_once_each_count_once(other, key):
    for each in [db.submit_request(lambda: count_up(key)) for _ in range(40)]:
        each.result(60)

    tries, total = stored(other, key)
    assert (sorted(tries), total) == (list(range(40)), 40)
