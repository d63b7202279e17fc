"""Runs that wait for runs."""

from uuid import uuid4

import pytest

from agentserver.runtime import calling_run
from tests.harness import eventually


@pytest.fixture(scope="module", autouse=True)
def three_slots(served):
    with served.workers(3):
        yield


def children_of(queue, run):
    query = "SELECT status, cancel_reason FROM runs_run WHERE parent_run_id = %s"
    return queue.sql(query, [run["run_id"]])


@pytest.mark.parametrize("way", ["wait", "stream", "join", "remote graph"])
def test_parents_in_every_slot_and_more_behind_them(queue, way):
    child = {"name": "child", "way": way}
    parents = [queue.start("parent", holds=True, children=[child]) for _ in range(5)]
    eventually(lambda: len(queue.started()) == 3)
    queue.release("parent")

    assert [queue.join(run)["results"][0]["name"] for run in parents] == ["child"] * 5
    assert [children_of(queue, run) for run in parents] == [[("success", None)]] * 5
    assert queue.most_at_once("parent") == 3


def test_parents_that_call_over_http_from_a_sync_node(queue):
    parents = [queue.start("p", graph="sync", children=[{"name": "child"}]) for _ in range(4)]

    assert [queue.join(run)["results"][0]["name"] for run in parents] == ["child"] * 4


def test_a_group_of_one_runs_a_tree_one_leaf_at_a_time(queue):
    tree = [{"name": "branch", "children": [{"name": "leaf"}] * 3}] * 2
    for run in [queue.start("root", "one", children=tree) for _ in range(2)]:
        queue.join(run)

    assert queue.started().count("leaf") == 12
    assert (queue.most_at_once("root"), queue.most_at_once("leaf")) == (1, 1)


def test_a_graphs_limit_holds_for_children_and_for_its_own_kind(queue):
    children = [{"name": "child", "graph": "capped"}] * 4
    for run in [queue.start("parent", graph="capped", children=children) for _ in range(3)]:
        queue.join(run)

    assert queue.started().count("child") == 12
    assert queue.most_at_once("parent") <= 2 >= queue.most_at_once("child")


def test_a_child_passes_a_full_backlog_and_a_paused_group(queue):
    parent = queue.start("parent", "short", holds=True, children=[{"name": "child"}])
    queue.wait_for_starts("parent")
    queue.sql("INSERT INTO runs_pause VALUES (DEFAULT, 'group', 'short', '', now())")
    for _ in range(3):
        queue.start("backlog", "short")
    queue.release("parent")

    assert queue.join(parent)["results"][0]["name"] == "child"
    assert "backlog" not in queue.started()


def test_a_child_behind_another_run_on_its_thread(queue):
    thread_id = queue.client().threads.create()["thread_id"]
    child = {"name": "child", "thread_id": thread_id}
    parent = queue.start("parent", "one", holds=True, children=[child])
    queue.wait_for_starts("parent")
    for _ in range(2):
        queue.start("earlier", "one", thread_id=thread_id)
    queue.release("parent")
    queue.join(parent)

    assert queue.started() == ["parent", "earlier", "earlier", "child"]


def test_a_child_has_its_parents_priority_and_group(queue):
    settings = {"priority": -4, "fairness_group": "acme"}
    thread_id = queue.client().threads.create()["thread_id"]
    parent = queue.start("p", settings=settings, children=[{"name": "c", "thread_id": thread_id}])
    queue.join(parent)

    (child,) = queue.client().runs.list(thread_id)
    assert child | settings | {"parent_run_id": parent["run_id"]} == child


def test_waiting_parents_keep_no_other_group_from_a_slot(queue):
    queue.sql("INSERT INTO runs_pause VALUES (DEFAULT, 'graph', 'capped', '', now())")
    for _ in range(5):
        queue.start("parent", children=[{"name": "child", "graph": "capped"}])
    eventually(lambda: len(queue.sql("SELECT 1 FROM runs_wait")) == 3)

    queue.join(queue.start("other", "bob"))
    assert queue.started() == ["parent"] * 3 + ["other"]


@pytest.mark.parametrize(("graph", "most"), [("work", 3), ("capped", 2)])
def test_a_fan_out_of_runs_that_wait_in_turn_stays_within_its_room(queue, graph, most):
    middle = {"name": "middle", "graph": graph, "lingers": 0.2, "children": [{"name": "leaf"}]}
    queue.join(queue.start("root", children=[middle] * 7))

    assert queue.started().count("leaf") == 7
    assert queue.most_at_once("middle") <= most


def test_a_run_that_is_joined_after_it_began_to_wait(queue):
    """Its child was at the depth of the run that joins it, and needs the room that that holds."""
    leaf = {"name": "leaf", "graph": "capped"}
    joined = {"name": "joined", "way": "late join", "holds": True, "children": [leaf]}
    joiner = {"name": "joiner", "graph": "capped", "children": [joined]}
    root = queue.start("root", children=[joiner] * 2)
    eventually(lambda: queue.started().count("joiner") == 2 and "joined" in queue.started())
    queue.release("joined")
    eventually(lambda: queue.sql("SELECT 1 FROM runs_wait WHERE waiter_id <> %s", [root["run_id"]]))
    queue.release("join")

    queue.join(root)
    assert queue.started().count("leaf") == 2


def test_two_runs_that_wait_for_each_others_threads_at_once(queue):
    threads = [queue.client().threads.create()["thread_id"] for _ in range(2)]
    plain = {"name": "child", "holds": False, "children": []}
    runs = [
        queue.start("both", thread_id=own, holds=True, children=[plain | {"thread_id": other}])
        for own, other in (threads, threads[::-1])
    ]
    eventually(lambda: len(queue.started()) == 2)
    queue.release("both")
    queue.drain()

    assert sorted(queue.get(run)["status"] for run in runs) == ["error", "success"]


def test_depth_is_bounded(queue):
    job = {"name": "deep"}
    for _ in range(6):
        job = {"name": "deep", "children": [job]}

    assert "at most 4 deep (limits.run.max_depth)" in str(queue.join(queue.start(**job)))
    assert len(queue.started()) == 5


def test_a_wait_on_an_ancestors_thread_is_refused(queue):
    thread_id = queue.client().threads.create()["thread_id"]
    child = {"name": "child", "children": [{"name": "never", "thread_id": thread_id}]}

    result = queue.join(queue.start("parent", thread_id=thread_id, children=[child]))
    assert "on the thread of a run that waits for it" in str(result["results"])


@pytest.mark.parametrize(
    ("graph", "way", "action"),
    [("work", "wait", "interrupt"), ("work", "join", "rollback"), ("sync", "wait", "interrupt")],
)
def test_a_cancel_reaches_the_runs_that_are_waited_for(queue, graph, way, action):
    child = {"name": "child", "way": way, "children": [{"name": "grandchild", "holds": True}]}
    parent = queue.start("parent", graph=graph, children=[child])
    queue.wait_for_starts("grandchild")
    eventually(
        lambda: queue.sql("SELECT 1 FROM runs_wait WHERE waiter_id = %s", [parent["run_id"]])
    )

    queue.client().runs.cancel(parent["thread_id"], parent["run_id"], action=action)
    queue.drain()

    assert children_of(queue, parent) == [("interrupted", "parent")]
    eventually(lambda: not queue.sql("SELECT 1 FROM runs_wait"))


def test_deleting_the_parents_thread_cancels_them_too(queue):
    parent = queue.start("parent", children=[{"name": "child", "holds": True}])
    queue.wait_for_starts("child")

    queue.client().threads.delete(parent["thread_id"])
    queue.drain()

    assert children_of(queue, parent) == [("interrupted", "parent")]


@pytest.mark.parametrize("way", ["create", "impatient"])
def test_a_child_that_is_not_waited_for_outlives_a_cancel(queue, way):
    parent = queue.start("parent", children=[{"name": "child", "holds": True, "way": way}])
    queue.wait_for_starts("child")
    queue.release("patience")
    eventually(lambda: not queue.sql("SELECT 1 FROM runs_wait"))

    queue.client().runs.cancel(parent["thread_id"], parent["run_id"], wait=True)
    queue.release("child")
    queue.drain()

    assert children_of(queue, parent) == [("success", None)]


def test_a_client_cannot_pose_as_a_run(queue):
    running = queue.start("running", holds=True)
    for claimed in (running["run_id"], f"{running['run_id']}/1:{uuid4().hex}"):
        run = queue.start("posing", options={"headers": {calling_run.HEADER: claimed}})
        assert run["parent_run_id"] is None
