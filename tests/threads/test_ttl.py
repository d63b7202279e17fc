"""Expiry and deletion of threads. Time is moved on in the database, not waited for."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import psycopg
import pytest

from tests.harness import CONFORMANCE_CONFIG, Deployment, eventually, scratch_dir

KEEP_LATEST = {"ttl": 60, "strategy": "keep_latest"}


@pytest.fixture(scope="module")
def deployment():
    graphs = CONFORMANCE_CONFIG.parent / "graphs.py"
    project = {
        "graphs": {name: f"{graphs}:{name}" for name in ("echo", "steps", "nested", "failing")},
        "checkpointer": {"ttl": {"default_ttl": 60, "sweep_interval_minutes": 0.005}},
        "webhooks": {"url": {"require_https": False, "disable_loopback": False}},
    }
    (config := scratch_dir() / "langgraph.json").write_text(json.dumps(project))
    with Deployment(config) as started:
        second = started.start_scheduler(wait=False)
        started.start()
        second.wait_until_ready()
        yield started


@pytest.fixture
def url(deployment):
    return deployment.url


@pytest.fixture
def receiver():
    class Accepting(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Accepting) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def say(client, thread_id, text, **options):
    message = {"role": "user", "content": text}
    return client.runs.wait(thread_id, "echo", input={"messages": [message]}, **options)


def expire(deployment, *thread_ids):
    deployment.sql(
        "UPDATE threads_thread SET expires_at = now() WHERE thread_id = ANY(%s::uuid[])",
        [list(thread_ids)],
    )


def let_a_sweep_pass(deployment):
    client = deployment.client()
    canary = client.threads.create(ttl={"ttl": 0.0001})["thread_id"]
    eventually(lambda: not client.threads.search(ids=[canary]))


def tables_holding(deployment, text):
    """Looks in every column of every table, binary ones included."""
    tables = deployment.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    holds = "SELECT 1 FROM {} AS r WHERE strpos(r::text, %s) + strpos(r::text, %s) > 0 LIMIT 1"
    forms = [text, text.encode().hex()]
    return {name for (name,) in tables if deployment.sql(holds.format(name), forms)}


@pytest.mark.parametrize("way", ["delete", "prune", "ttl"])
def test_a_deleted_thread_leaves_no_row_of_its_content(deployment, client, http, receiver, way):
    secret = uuid4().hex
    marked = {"metadata": {"note": secret}}
    thread_id = client.threads.create(**marked)["thread_id"]
    client.runs.wait(thread_id, "failing", input={"label": secret}, raise_error=False)
    client.runs.wait(thread_id, "nested", input={"request": secret})
    client.runs.wait(thread_id, "nested", command={"resume": secret})
    client.runs.wait(
        thread_id,
        "echo",
        input={"messages": [{"role": "user", "content": secret}] * 300},
        config={"configurable": {"note": secret}},
        webhook=receiver,
        headers={"Idempotency-Key": secret},
        **marked,
    )
    delivered = "SELECT 1 FROM webhooks_delivery WHERE thread_id = %s AND status = 'delivered'"
    eventually(lambda: deployment.sql(delivered, [thread_id]))
    assert tables_holding(deployment, secret) >= {
        *("threads_thread", "threads_valuepage", "runs_run", "webhooks_delivery"),
        "checkpoints_checkpoint",
    }
    # These may be compressed, so they are known by the thread's id.
    assert tables_holding(deployment, thread_id) >= {"checkpoints_shareditem", "checkpoints_write"}

    if way == "delete":
        client.threads.delete(thread_id)
    elif way == "prune":
        assert client.threads.prune([thread_id]) == {"pruned_count": 1}
    else:
        expire(deployment, thread_id)
    eventually(lambda: http.get(f"/threads/{thread_id}").status_code == 404)

    assert tables_holding(deployment, secret) == set()
    assert tables_holding(deployment, thread_id) == {"runs_transition", "webhooks_delivery"}
    eventually(lambda: not deployment.redis.keys(f"*{thread_id}*"))


def test_the_default_reaches_a_thread_that_a_run_creates(client):
    say(client, thread_id := str(uuid4()), "hi", if_not_exists="create")
    ttl = client.threads.get(thread_id, include=["ttl"])["ttl"]
    assert (ttl["strategy"], ttl["ttl_minutes"]) == ("delete", 60)


def test_activity_restarts_the_clock_and_reading_does_not(client, thread_id):
    def expiry():
        return client.threads.get(thread_id, include=["ttl"])["ttl"]["expires_at"]

    at_first = expiry()
    client.threads.get_state(thread_id)
    assert expiry() == at_first
    say(client, thread_id, "hi")
    assert expiry() > at_first


def test_keep_latest_drops_history_and_does_so_again_after_more_activity(deployment, client, http):
    thread_id = client.threads.create(ttl=KEEP_LATEST)["thread_id"]
    for turn in (1, 2):
        values = say(client, thread_id, "hello " * 100)
        assert len(values["messages"]) == 2 * turn
        before = http.get(f"/threads/{thread_id}/storage").json()["total_bytes"]
        expire(deployment, thread_id)
        eventually(lambda: len(client.threads.get_history(thread_id)) == 1)
        assert client.threads.get_state(thread_id)["values"] == values
        assert http.get(f"/threads/{thread_id}/storage").json()["total_bytes"] < before
        assert client.threads.get(thread_id, include=["ttl"])["ttl"]["expires_at"] is None
        assert len(client.runs.list(thread_id)) == turn


def test_keep_latest_keeps_a_question_that_a_subgraph_is_asking(deployment, client):
    thread_id = client.threads.create(ttl=KEEP_LATEST)["thread_id"]
    client.runs.wait(thread_id, "nested", input={"request": "pay"})
    expire(deployment, thread_id)
    eventually(lambda: len(client.threads.get_history(thread_id)) == 1)
    assert (
        client.runs.wait(thread_id, "nested", command={"resume": "yes"})["outcome"] == "pay -> yes"
    )


@pytest.mark.parametrize(
    ("status", "options"),
    [("running", {"input": {"delay": 600}}), ("pending", {"input": {}, "after_seconds": 600})],
)
def test_a_busy_thread_is_left_alone(deployment, client, thread_id, status, options):
    run_id = client.runs.create(thread_id, "steps", **options)["run_id"]
    eventually(lambda: client.runs.get(thread_id, run_id)["status"] == status)
    expire(deployment, thread_id)
    let_a_sweep_pass(deployment)
    assert client.runs.get(thread_id, run_id)["status"] == status
    client.threads.delete(thread_id)


def test_a_locked_thread_holds_up_no_other(deployment, client, thread_id):
    with psycopg.connect(deployment.database_uri) as holder:
        deployment.sql(
            "UPDATE threads_thread SET expires_at = now() + '1 s' WHERE thread_id = %s", [thread_id]
        )
        holder.execute("SELECT 1 FROM threads_thread WHERE thread_id = %s FOR UPDATE", [thread_id])
        holder.execute("SELECT pg_sleep(1)")
        let_a_sweep_pass(deployment)
    eventually(lambda: not client.threads.search(ids=[thread_id]))


def test_a_thread_that_cannot_be_swept_holds_up_no_other(deployment, client):
    stuck, other = (client.threads.create()["thread_id"] for _ in range(2))
    deployment.sql("CREATE TABLE pin (thread_id uuid REFERENCES threads_thread)")
    deployment.sql("INSERT INTO pin VALUES (%s)", [stuck])
    expire(deployment, stuck, other)
    postponed = "SELECT 1 FROM threads_thread WHERE thread_id = %s AND expires_at > now()"
    eventually(lambda: deployment.sql(postponed, [stuck]))
    eventually(lambda: not client.threads.search(ids=[other]))
    deployment.sql("DROP TABLE pin")


def test_two_schedulers_clear_a_backlog_of_several_batches(deployment, client):
    def complaints():
        return sum(each.log.count("Traceback") for each in deployment.processes)

    before, tag = complaints(), {"backlog": uuid4().hex}
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda _: client.threads.create(metadata=tag), range(250)))
    expire(deployment, *(thread["thread_id"] for thread in made))
    eventually(lambda: client.threads.count(metadata=tag) == 0)
    assert complaints() == before


def test_a_stateless_run_is_removed_once_its_time_is_over(deployment, client):
    say(client, None, secret := uuid4().hex)
    assert "runs_run" in tables_holding(deployment, secret)
    deployment.sql("UPDATE threads_thread SET expires_at = now() WHERE discarded")
    eventually(lambda: not tables_holding(deployment, secret))


def test_a_dry_run_names_what_the_sweep_then_removes():
    with Deployment() as quiet:
        quiet.start_api()
        client = quiet.client()
        deleted, trimmed, kept = (
            client.threads.create(ttl=ttl)["thread_id"] for ttl in (60, KEEP_LATEST, 60)
        )
        expire(quiet, deleted, trimmed)
        client.store.put_item(["notes"], "old", {}, ttl=0)
        client.store.put_item(["notes"], "new", {}, ttl=60)

        lines = quiet.manage("sweep", "--dry-run").stdout.splitlines()
        assert [line.split("  ")[-1] for line in lines] == [
            *("Threads to delete: 1", f'"{deleted}"'),
            *("Threads to trim to their latest state: 1", f'"{trimmed}"'),
            "Finished stateless runs to delete: 0",
            *("Store items to delete: 1", '["notes"] "old"'),
        ]
        assert quiet.manage("sweep").stdout == "Threads swept: 2\nStore items deleted: 1\n"
        assert {thread["thread_id"] for thread in client.threads.search()} == {trimmed, kept}
        assert quiet.sql("SELECT key FROM store_item") == [("new",)]
