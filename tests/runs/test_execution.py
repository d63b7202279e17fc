"""Runs that race each other or misbehave, on two API processes and two workers."""

from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import psycopg
import pytest

from tests.harness import eventually

WHOLE = ["in", "a", "b", "c"]


def race(server, strategy, do):
    """Ten requests at once. Gives the replies, and the accepted runs in the order of admission."""
    thread_id = server.thread()

    def post(number):
        body = {"assistant_id": "steps", "multitask_strategy": strategy}
        url = f"{server.apis[number % 2].url}/threads/{thread_id}/runs"
        return server.http.post(url, json=body | {"input": {"log": [number], "do": do}})

    with ThreadPoolExecutor(10) as pool:
        replies = list(pool.map(post, range(10)))
    runs = {reply.json()["run_id"]: reply.json() for reply in replies if reply.is_success}
    admitted = [runs[run_id] for run_id in trail_of(server, thread_id, "status = 'pending'")]
    server.release(admitted[0])
    server.join(admitted[-1])
    executed = [run_id for run_id, _ in groupby(trail_of(server, thread_id, "attempt > 0"))]
    assert executed == [run["run_id"] for run in admitted if run["run_id"] in executed]
    return replies, admitted


def trail_of(server, thread_id, condition):
    query = f"SELECT run_id::text FROM runs_transition WHERE thread_id = %s AND {condition}"
    return [run_id for (run_id,) in server.sql(f"{query} ORDER BY id", [thread_id])]


def logged_by(run):
    return [*run["kwargs"]["input"]["log"], "a", "b", "c"]


def test_enqueue_keeps_every_write_in_the_order_of_admission(server):
    _, runs = race(server, "enqueue", "")

    assert len(runs) == 10
    assert server.state(runs[0])["values"]["log"] == [w for run in runs for w in logged_by(run)]


def test_reject_admits_one(server):
    replies, _ = race(server, "reject", "wait")

    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 9


def test_interrupt_leaves_the_last_running_and_the_others_on_record(server):
    _, runs = race(server, "interrupt", "wait")

    assert [server.status(run) for run in runs] == ["interrupted"] * 9 + ["success"]
    assert server.state(runs[0])["values"]["log"][-4:] == logged_by(runs[-1])


def test_rollback_leaves_the_last_alone(server):
    _, (*_, last) = race(server, "rollback", "wait")

    assert [run["run_id"] for run in server.client.runs.list(last["thread_id"])] == [last["run_id"]]
    assert server.state(last)["values"]["log"] == logged_by(last)


def test_a_second_run_does_not_start_while_the_first_is_locked(server):
    first = server.start(say="first", after_seconds=3600)
    second = server.start(say="second", after_seconds=3600, thread_id=first["thread_id"])
    with psycopg.connect(server.deployment.database_uri) as holder:
        holder.execute("SELECT FROM runs_run WHERE run_id = %s FOR UPDATE", [first["run_id"]])
        due = "UPDATE runs_run SET due_at = now() WHERE run_id = %s"
        server.sql(due, [second["run_id"]])
        ready = "UPDATE threads_thread SET ready_at = now() WHERE thread_id = %s"
        server.sql(ready, [first["thread_id"]])
        waiting = (
            "SELECT 1 FROM pg_stat_activity "
            "WHERE wait_event_type = 'Lock' AND datname = current_database()"
        )
        eventually(lambda: server.sql(waiting))
        assert server.join(server.start())["log"] == WHOLE  # The other worker has looked too.
        assert server.status(second) == "pending"

    assert server.join(second)["log"] == logged_by(first) + logged_by(second)


@pytest.mark.parametrize(("action", "kept"), [("interrupt", ["in", "a"]), ("rollback", [])])
@pytest.mark.parametrize(("graph", "do"), [("steps", "wait"), ("sync_steps", "block")])
def test_after_a_cancel_new_input_starts_from_the_entry(server, graph, do, action, kept):
    run = server.start_into_b(do, graph)
    server.cancel(run, action=action, wait=True)
    server.release(run)  # A sync node goes on, and what it returns counts for nothing.

    following = server.start(graph=graph, thread_id=run["thread_id"])

    assert server.join(following)["log"] == kept + WHOLE


def test_after_rolling_back_an_answer_another_one_counts(server):
    asked = server.start(graph="questions", input={"log": []})
    server.join(asked)
    thread_id, waiting = asked["thread_id"], server.thread_of(asked)
    answer = {"graph": "questions", "thread_id": thread_id, "input": None}
    yes = server.start(**answer, command={"resume": "yes"}, metadata={"mishap": "freeze", "at": 99})
    eventually(lambda: "frozen" in server.notes(yes))
    server.cancel(yes, action="rollback")
    server.sql(
        "UPDATE runs_lease SET attempt = 0, expires_at = now() WHERE run_id = %s", [yes["run_id"]]
    )
    eventually(lambda: server.thread_of(asked)["status"] == "interrupted")

    assert server.thread_of(asked)["interrupts"] == waiting["interrupts"]
    assert server.join(server.start(**answer, command={"resume": "no"}))["log"] == ["p=no"]


@pytest.mark.parametrize("graph", ["steps", "sync_steps"])
@pytest.mark.parametrize("do", ["exit", "interrupt the keyboard", "raise cancelled"])
def test_a_node_that_would_end_the_loop_fails_only_its_run(server, graph, do):
    neighbours = [server.start_into_b() for _ in range(4)]
    run = server.start(do, graph)

    assert "__error__" in server.join(run)
    assert server.trail(run)[1:] == [("running", "worker"), ("error", "worker")]
    for neighbour in neighbours:
        server.release(neighbour)
        assert server.join(neighbour)["log"] == WHOLE


def test_runs_whose_graph_cannot_be_built_free_their_slots(server):
    broken = {"configurable": {"factory": "raise"}}
    poison = [server.start(graph="made", config=broken) for _ in range(45)]

    assert server.join(server.start(graph="made"))["log"] == WHOLE
    assert all("no such model" in server.join(run)["__error__"]["message"] for run in poison)


def test_an_outcome_that_cannot_be_stored_is_the_runs_error(server):
    run = server.start(metadata={"refuses_to_end": "with its state"})

    assert server.join(run)["__error__"]["message"] == "this cannot be stored"
    assert server.notes(run) == ["a", "b", "c"]


def test_a_session_ended_for_holding_the_lock_too_long_fails_no_run(server):
    run = server.start(metadata={"stalls_as_it_ends": True})

    assert server.join(run)["log"] == WHOLE
    assert server.trail(run)[1:] == [("running", "worker"), ("success", "worker")]
