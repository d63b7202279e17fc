"""Webhooks of real runs, sent by a real scheduler to the test's own listener."""

import base64
from datetime import datetime
from pathlib import Path
from uuid import uuid4

import pytest
from standardwebhooks import Webhook

from tests.harness import Deployment, eventually

SECRET = f"whsec_{base64.b64encode(b'k' * 32).decode()}"


@pytest.fixture(scope="module")
def deployment():
    config = Path(__file__).parent / "app/langgraph.json"
    with Deployment(config, env={"AGENTSERVER_WEBHOOK_SECRET": SECRET}) as deployment:
        deployment.start(jobs=2)
        yield deployment


@pytest.fixture
def url(deployment):
    return deployment.url


def hanging(client, thread_id, **options):
    run_id = client.runs.create(thread_id, "work", input={"hang": True}, **options)["run_id"]
    eventually(lambda: client.runs.get(thread_id, run_id)["status"] == "running")
    return run_id


def delivered(deployment, run_id):
    query = "SELECT 1 FROM webhooks_delivery WHERE run_id = %s AND status = 'delivered'"
    return eventually(lambda: deployment.sql(query, [run_id]))


def test_finished_run_arrives_signed(client, thread_id, receiver):
    webhook = f"{receiver.url}?token=a%20b"
    run = client.runs.create(thread_id, "work", input={"text": "x"}, webhook=webhook)
    call = receiver.next()
    body = Webhook(SECRET).verify(call.raw, dict(call.headers))
    assert (call.path, call.headers["authorization"]) == ("/hook?token=a%20b", "Bearer token")
    assert (body["run_id"], body["status"]) == (run["run_id"], "success")
    assert body["kwargs"]["input"] == {"text": "x"}
    assert body["values"] == client.threads.get(thread_id)["values"]
    assert body["values"] == {"text": "x", "result": "done: x"}
    keys = ["created_at", "run_started_at", "run_ended_at", "webhook_sent_at"]
    times = [datetime.fromisoformat(body[key]) for key in keys]
    assert times == sorted(times)


def test_failed_and_paused_runs(client, receiver):
    client.runs.create(None, "work", input={"fail": True}, webhook=receiver.url)
    body = receiver.next().body
    assert body["status"] == "error"
    assert body["error"] == {"error": "ValueError", "message": "asked to fail"}
    client.runs.create(None, "work", input={"ask": True}, webhook=receiver.url)
    assert receiver.next().body["status"] == "success"


@pytest.mark.parametrize(
    ("action", "status"), [("interrupt", "interrupted"), ("rollback", "rollback")]
)
def test_cancelled_run_reports_how(client, thread_id, receiver, action, status):
    run_id = hanging(client, thread_id, webhook=receiver.url)
    client.runs.cancel(thread_id, run_id, action=action)
    body = receiver.next().body
    assert (body["run_id"], body["status"]) == (run_id, status)


def test_url_outside_the_policy_is_refused_up_front(client, http, thread_id, receiver):
    for url in ["/ok", receiver.url.replace("127.0.0.1", "localhost"), receiver.url + "a" * 200]:
        run = {"assistant_id": "work", "input": {}, "webhook": url}
        for path in [f"/threads/{thread_id}/runs", f"/threads/{thread_id}/runs/crons"]:
            response = http.post(path, json={**run, "schedule": "@yearly"})
            assert (response.status_code, response.json()["detail"][:8]) == (422, "webhook:")
    assert client.runs.list(thread_id) == client.crons.search(thread_id=thread_id) == []


def test_crons_and_retries_go_on_while_every_slot_is_busy(client, receiver):
    threads = [client.threads.create()["thread_id"] for _ in range(3)]
    for busy in threads[:2]:
        hanging(client, busy)
    receiver.statuses = [500]
    client.crons.create_for_thread(
        threads[2], "work", schedule="* * * * * *", input={}, webhook=receiver.url
    )
    run_id = eventually(lambda: client.runs.list(threads[2]))[0]["run_id"]
    client.runs.cancel(threads[2], run_id)
    assert receiver.next().body["run_id"] == receiver.next().body["run_id"] == run_id
    for thread_id in reversed(threads):
        client.threads.delete(thread_id)


def test_deleting_a_thread_leaves_none_of_its_content_in_any_table(
    deployment, client, http, receiver
):
    word = uuid4().hex
    content = {"input": {"text": word}, "metadata": {"word": word}}
    thread_id = client.threads.create(metadata={"word": word})["thread_id"]
    client.crons.create_for_thread(thread_id, "work", schedule="@yearly", enabled=False, **content)
    options = {"webhook": receiver.url, "feedback_keys": ["liked"], **content}
    started, feedback, *_ = client.runs.stream(thread_id, "work", **options)
    http.post(feedback.data["liked"], json={"comment": word}).raise_for_status()
    delivered(deployment, started.data["run_id"])

    before = tables_holding(deployment, word)
    assert before >= {"crons_cron", "feedback_feedback", "runs_run", "webhooks_delivery"}
    assert any("checkpoint" in table for table in before)
    client.threads.delete(thread_id)
    assert tables_holding(deployment, word) == set()


def tables_holding(deployment, word):
    tables = deployment.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    as_text_or_bytes = f"{word}|{word.encode().hex()}"
    return {
        table
        for (table,) in tables
        if deployment.sql(f'SELECT 1 FROM "{table}" t WHERE t::text ~ %s', [as_text_or_bytes])
    }


def test_delivery_survives_the_worker_the_scheduler_and_redis(deployment, client, receiver):
    deployment.scheduler.kill()
    thread_id = client.threads.create()["thread_id"]
    run_id = client.runs.create(thread_id, "work", input={}, webhook=receiver.url)["run_id"]
    client.runs.join(thread_id, run_id)
    deployment.worker.kill()
    deployment.redis.flushall()
    assert receiver.calls.empty()

    receiver.answering.clear()
    doomed = deployment.start_scheduler()
    first = receiver.next()
    doomed.kill()
    receiver.answering.set()
    deployment.sql("UPDATE webhooks_delivery SET next_attempt_at = now() WHERE status = 'pending'")
    deployment.worker = deployment.start_worker(jobs=2, wait=False)
    deployment.scheduler = deployment.start_scheduler()

    second = receiver.next()
    assert first.body["run_id"] == second.body["run_id"] == run_id
    assert first.headers["webhook-id"] == second.headers["webhook-id"]
    delivered(deployment, run_id)
