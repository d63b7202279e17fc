"""Limits and pauses across two workers, and what staff and metrics say of them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph_sdk.errors import RateLimitError

from tests.console.support import Staff, a_minute_passes, add_staff, words
from tests.harness import eventually


@pytest.fixture(scope="module", autouse=True)
def two_workers(served):
    with served.workers(4, 4):
        yield


@pytest.fixture(scope="module")
def staff(served):
    add_staff(served.deployment, "olivia", "Operator")
    return Staff(served.deployment, "olivia")


def why(staff, run):
    return staff.read(f"runs/run/{run['run_id']}/")


def metric(queue, series):
    lines = queue.deployment.http().get("/metrics").text.splitlines()
    return next((float(each.split()[-1]) for each in lines if f"lg_api_{series} " in each), None)


@pytest.mark.parametrize(
    ("user", "graph", "reason"),
    [("two", "work", "The group two is at its limit"), (None, "capped", "graph capped is at its")],
)
def test_what_is_at_its_limit_holds_up_nothing_else(queue, staff, user, graph, reason):
    runs = [queue.start(f"a{n}", user or f"user{n}", graph, holds=True) for n in range(6)]
    queue.wait_for_starts("a0", "a1")
    queue.join(queue.start("other", "bob"))

    assert reason in why(staff, runs[-1])
    assert "at limit 2 2 4" in staff.read("queue/")
    assert metric(queue, f'queue_slots_wanted{{graph="{graph}"}}') == 2
    queue.release(*(f"a{n}" for n in range(6)))
    queue.drain()
    assert (queue.most_at_once("a"), len(queue.started())) == (2, 7)


def test_a_suspect_gets_the_room_before_its_groups_backlog(queue):
    queue.sql("INSERT INTO runs_pause VALUES (DEFAULT, 'group', 'one', '', now())")
    queue.start("a", "one")
    suspect = queue.start("suspect", "one")
    queue.start("b", "one")
    queue.sql("UPDATE runs_run SET suspect = true WHERE run_id = %s", [suspect["run_id"]])
    queue.sql("UPDATE threads_thread SET next_suspect = next_run_id = %s", [suspect["run_id"]])
    queue.sql("DELETE FROM runs_pause")
    queue.drain()

    assert queue.started() == ["suspect", "a", "b"]


def test_many_groups_at_their_limit_hide_no_other(queue):
    for n in range(30):
        queue.sql("INSERT INTO runs_pause VALUES (DEFAULT, 'group', %s, '', now())", [f"u{n}"])
        queue.start("paused", f"u{n}")
    for user in ("bob", "cy", "dee"):
        queue.join(queue.start(user, user))

    assert queue.started() == ["bob", "cy", "dee"]


def test_a_full_backlog_is_refused_exactly(queue):
    queue.sql("INSERT INTO runs_pause VALUES (DEFAULT, 'group', 'short', '', now())")
    http = queue.deployment.http(headers={"x-user": "short"})
    body = {"assistant_id": "work", "input": {"name": "s"}}
    assert http.post("/runs/batch", json=[body] * 4).status_code == 429

    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda _: http.post("/runs", json=body), range(12)))

    assert sorted(reply.status_code for reply in replies) == [200] * 3 + [429] * 9
    refused = next(reply for reply in replies if reply.status_code == 429)
    assert refused.headers["Retry-After"] == "1"
    assert "'short' may have at most 3 pending runs" in refused.json()["detail"]
    assert queue.join(queue.start("other", "bob"))["name"] == "other"


def test_a_full_backlog_still_takes_a_repeat_and_a_replacement(queue):
    queue.sql("INSERT INTO runs_pause VALUES (DEFAULT, 'group', 'short', '', now())")
    thread_id = queue.start("s", "short")["thread_id"]

    def start(**options):
        return queue.start("s", "short", thread_id=thread_id, options=options)["run_id"]

    start()
    last = start(headers={"Idempotency-Key": "k"})
    with pytest.raises(RateLimitError):
        start()
    assert start(headers={"Idempotency-Key": "k"}) == last
    assert start(multitask_strategy="interrupt") != last


@pytest.mark.parametrize(("kind", "name"), [("graph", "capped"), ("group", "<b>x</b>")])
def test_staff_pause_and_resume(queue, staff, kind, name):
    staff.post("queue/pause/", kind=kind, name=name)
    a_minute_passes(queue.deployment)  # Or it would be a double click.
    assert "already been paused by olivia" in words(
        staff.post("queue/pause/", kind=kind, name=name)
    )
    held = queue.start("held", "<b>x</b>", "capped")
    queue.join(queue.start("other"))

    assert queue.started() == ["other"]
    assert f"Staff have paused the {kind} {name}." in why(staff, held)
    assert f"{name} paused 0" in staff.read("queue/")
    assert metric(queue, 'queue_slots_wanted{graph="capped"}') == 0
    staff.post("queue/pause/", kind=kind, name=name, resume="")
    assert queue.join(held)["name"] == "held"
    subject = f"{kind.capitalize()} {name}"
    audited = "SELECT staff, action FROM console_staffaction WHERE subject = %s ORDER BY id"
    assert queue.sql(audited, [subject]) == [("olivia", "pause"), ("olivia", "resume")]


def test_an_auditor_sees_the_queue_and_cannot_pause(queue):
    add_staff(queue.deployment, "audrey", "Auditor")
    auditor = Staff(queue.deployment, "audrey")

    assert "Pause" not in auditor.read("queue/", group="ann")
    auditor.post("queue/pause/", 403, kind="graph", name="work")


def test_each_wait_for_a_slot_is_explained_and_measured(queue, staff):
    running = [queue.start(f"a{n}", holds=True) for n in range(8)]
    queue.wait_for_starts(*(f"a{n}" for n in range(8)))
    behind = queue.start("behind", thread_id=running[0]["thread_id"])
    later = queue.start("later", options={"after_seconds": 600})
    urgent, plain = queue.start("urgent", settings={"priority": -2}), queue.start("plain")

    assert "An earlier run on its thread must end first." in why(staff, behind)
    assert "It is delayed until" in why(staff, later)
    assert "free slot, in its group's turn" in why(staff, urgent)
    assert "a higher priority" in why(staff, plain)
    assert metric(queue, 'queue_slots_wanted{graph="work"}') == 10
    assert metric(queue, 'queue_priority_oldest_wait_seconds{priority="-2"}') > 0
    assert metric(queue, 'queue_priority_oldest_wait_seconds{priority="3"}') == 0
    queue.release("a1")
    eventually(lambda: metric(queue, 'run_queue_wait_time_by_priority_count{priority="-2"}'))
