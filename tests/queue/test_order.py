"""The order in which one slot takes runs."""

import json

import psycopg
import pytest
from langgraph_sdk.errors import InternalServerError

from runs.queue.turns import PATIENCE
from tests.harness import eventually


@pytest.fixture(scope="module", autouse=True)
def one_slot(served):
    with served.workers(1):
        yield


@pytest.fixture
def order(queue):
    """Keeps the slot taken while the test queues runs. Call it for the order of their starts."""
    queue.start("first", "ann", holds=True)
    queue.wait_for_starts("first")

    def started():
        queue.release("first")
        queue.drain()
        return queue.started()[1:]

    return started


def test_one_group_is_served_in_order_whatever_the_graph(queue, order):
    for n in range(6):
        queue.start(f"a{n}", graph="work" if n % 3 else "capped")

    assert order() == [f"a{n}" for n in range(6)]


@pytest.mark.parametrize("newcomer", ["bob", "cy", "dee"])  # On either side of Ann in the ring.
def test_a_run_behind_anothers_backlog_takes_the_next_slot(queue, order, newcomer):
    for n in range(4):
        queue.start(f"a{n}")
    queue.start("b", newcomer)

    assert order() == ["b", "a0", "a1", "a2", "a3"]


def test_a_backlog_on_one_thread_keeps_its_order_and_takes_turns_too(queue, order):
    thread_id = queue.start("a0")["thread_id"]
    for n in (1, 2):
        queue.start(f"a{n}", thread_id=thread_id)
    for n in (0, 1):
        queue.start(f"b{n}", "bob")

    assert order() == ["b0", "a0", "b1", "a1", "a2"]


def test_slots_go_round_the_groups(queue, order):
    for user in "xyz":
        for n in range(3):
            queue.start(f"{user}{n}", user, graph="work" if n % 2 else "capped")

    assert [name[1] for name in order()] == list("000111222")


def test_single_runs_of_many_users_keep_their_order(queue, order):
    names = [f"user{n}" for n in range(8)]
    for name in names:
        queue.start(name, name)

    assert order() == names


def test_users_in_one_fairness_group_share_its_turn(queue, order):
    for user in ("x", "y", "z"):
        run = queue.start(user, user, settings={"fairness_group": "acme"})
    for n in range(2):
        queue.start(f"b{n}", "bob")

    assert (run["fairness_group"], run["priority"]) == ("acme", 0)
    assert order()[:4] in (["x", "b0", "y", "b1"], ["b0", "x", "b1", "y"])


def test_the_lowest_number_runs_first(queue, order):
    for user, priority in (("ann", 5), ("bob", 0), ("ann", -5), ("cy", 2)):
        queue.start(str(priority), user, settings={"priority": priority})

    assert order() == ["-5", "0", "2", "5"]


def test_a_low_priority_is_passed_over_only_so_often(queue, order):
    queue.start("low", settings={"priority": 5})
    for n in range(PATIENCE + 2):
        queue.start(f"high{n}", settings={"priority": -5})

    assert order().index("low") == PATIENCE


def test_a_locked_thread_holds_up_no_other(queue, order):
    locked = queue.start("locked", "bob", settings={"priority": -5})
    queue.start("free")
    with psycopg.connect(queue.deployment.database_uri) as holder:
        lock = "SELECT 1 FROM threads_thread WHERE thread_id = %s FOR UPDATE"
        holder.execute(lock, [locked["thread_id"]])
        queue.release("first")
        queue.wait_for_starts("free")

    assert order() == ["free", "locked"]


def test_a_run_that_an_earlier_release_queued_is_taken(queue, order):
    run = queue.start("old")
    queue.sql("UPDATE runs_run SET priority = NULL, fairness_group = NULL")
    queue.sql("UPDATE threads_thread SET next_graph = NULL, next_priority = NULL")

    assert order() == ["old"]
    assert queue.get(run)["status"] == "success"


def test_a_delayed_run_keeps_its_priority(queue, order):
    queue.start("plain")
    queue.start("urgent", settings={"priority": -1}, options={"after_seconds": 1})
    eventually(lambda: queue.sql("SELECT 1 FROM threads_thread WHERE next_priority = -1"))

    assert order() == ["urgent", "plain"]


def contexts(queue):
    return [json.loads(line) for line in (queue.notes / "seen").read_text().splitlines()]


def test_the_handler_is_asked_once_for_a_thread(queue):
    thread_id = queue.client().threads.create(metadata={"plan": "gold"})["thread_id"]
    sent = [{"show_context": "seen", "settings": {"priority": n}} for n in (-3, 4)]
    runs = [queue.start("a", thread_id=thread_id, options={"metadata": each}) for each in sent]

    assert [(run["priority"], run["fairness_group"]) for run in runs] == [(-3, "ann")] * 2
    assert contexts(queue) == [
        {
            "user": "ann",
            "permissions": ["runs"],
            "thread_id": thread_id,
            "thread_metadata": {"plan": "gold"},
            "assistant_id": runs[0]["assistant_id"],
            "graph_id": "work",
            "assistant_metadata": {"created_by": "system"},
            "run_metadata": sent[0],
            "cron_id": None,
        }
    ]


def test_the_handler_is_told_of_a_cron(queue):
    metadata = {"show_context": "seen", "settings": {"priority": 2}}
    crons = queue.client("bob").crons
    cron = crons.create("work", schedule="0 0 1 1 *", input={"name": "cron"}, metadata=metadata)
    queue.sql("UPDATE crons_cron SET next_run_date = now()")
    queue.wait_for_starts("cron")

    (seen,) = contexts(queue)
    assert (seen["cron_id"], seen["thread_id"], seen["user"]) == (cron["cron_id"], None, "bob")
    latest = "SELECT priority, fairness_group FROM runs_run ORDER BY created_at DESC LIMIT 1"
    assert queue.sql(latest) == [(2, "bob")]


@pytest.mark.parametrize(
    ("metadata", "named"),
    [
        ({"settings": {"priority": 6}}, "priority: Input should be less than or equal to 5"),
        ({"settings": {"priority": True}}, "priority: Input should be a valid integer"),
        ({"settings": {"fairness_group": "g" * 257}}, "fairness_group: String should have at"),
        ({"settings": {"group": "g"}}, "group: Extra inputs"),
        ({"settings": 3}, "its result"),
        ({"raises": True}, "raised KeyError.$"),
    ],
)
def test_a_handler_that_fails_starts_no_run_and_is_asked_again(queue, metadata, named):
    thread_id = queue.client().threads.create()["thread_id"]
    with pytest.raises(InternalServerError, match=named):
        queue.start("a", thread_id=thread_id, options={"metadata": metadata})

    assert queue.start("b", thread_id=thread_id, settings={"priority": 1})["priority"] == 1
    assert len(queue.client().runs.list(thread_id)) == 1
