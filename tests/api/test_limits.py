"""Each stated limit refuses with its own status, and no client can grow the server's memory."""

import secrets
import time

import psutil
import pytest

from tests.api.support import APP, events, numbers, raw_request, script
from tests.harness import Deployment, eventually

LIMITS = {
    "AGENTSERVER_MAX_BODY_BYTES": 100_000,
    "AGENTSERVER_MAX_JSON_DEPTH": 10,
    "AGENTSERVER_MAX_BATCH_SIZE": 3,
    "AGENTSERVER_MAX_PAGE_SIZE": 20,
    "AGENTSERVER_MAX_PENDING_RUNS": 2,
    "AGENTSERVER_MAX_THREAD_EVENT_BYTES": 500_000,
}


@pytest.fixture(scope="module")
def limited():
    with Deployment(APP, env=LIMITS) as deployment:
        deployment.start()
        yield deployment


@pytest.fixture
def url(limited):
    return limited.url


def test_a_large_body_is_413_however_it_is_sent(http):
    body = b'{"metadata": {"text": "%s"}}' % (b"x" * 200_000)
    for content in (body, iter([body[:90_000], body[90_000:]])):
        response = http.post("/threads", content=content)
        assert response.status_code == 413
        assert "100000" in response.json()["detail"]
    assert http.post("/threads", content=iter([b'{"metadata":', b'{"a": 1}}'])).json()[
        "metadata"
    ] == {"a": 1}


def test_a_large_body_is_refused_before_it_is_sent(url):
    with raw_request(url, "POST /threads HTTP/1.1\r\nContent-Length: 10000000000") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_deep_json_is_422(http):
    def nested(depth):
        return b'{"metadata":' + b'{"a":' * (depth - 1) + b"1" + b"}" * depth

    assert http.post("/threads", content=nested(10)).status_code == 200
    for depth in (11, 5000):
        assert http.post("/threads", content=nested(depth)).status_code == 422


def test_batches_and_pages_have_a_size(http):
    run = {"assistant_id": "script", "input": {}}
    assert [http.post("/runs/batch", json=[run] * n).status_code for n in (3, 4)] == [200, 422]
    assert [http.post("/threads/search", json={"limit": n}).status_code for n in (20, 21)] == [
        200,
        422,
    ]


def test_a_full_queue_is_429_but_can_still_be_superseded(http, thread_id):
    def send(**options):
        body = {"assistant_id": "script", "input": {}, "after_seconds": 600, **options}
        return http.post(f"/threads/{thread_id}/runs", json=body).status_code

    assert [send(), send(), send(), send(multitask_strategy="interrupt")] == [200, 200, 429, 200]


def test_a_threads_events_are_bounded_and_the_loss_is_named(limited, client, thread_id):
    steps = script({"emit": 300, "size": 10_000})
    run_id = client.runs.create(thread_id, "script", input=steps, stream_mode="custom")["run_id"]
    client.runs.join(thread_id, run_id)
    assert limited.redis.memory_usage(f"events:{{{thread_id}}}", samples=0) < 800_000
    parts = list(client.runs.join_stream(thread_id, run_id, last_event_id="-1"))
    assert events(parts)[0] == "gap"
    assert numbers(parts) == list(range(numbers(parts)[0], 300))


def test_the_request_rate_is_shared_by_api_processes(limited):
    apis = [limited.start_api({"AGENTSERVER_REQUESTS_PER_MINUTE": 4}, wait=False) for _ in range(2)]
    clients = [limited.http(api.wait_until_ready().url) for api in apis]

    def within_one_minute():
        limited.redis.flushall()
        minute = time.time() // 60
        replies = [http.post("/threads/count", json={}) for http in clients * 3]
        return time.time() // 60 == minute and replies

    replies = eventually(within_one_minute)
    assert [reply.status_code for reply in replies] == [200] * 4 + [429] * 2
    assert 0 < int(replies[-1].headers["retry-after"]) <= 60
    assert clients[0].get("/ok").status_code == 200
    for api in apis:
        api.kill()


def test_a_client_that_stops_reading_holds_back_only_itself(deployment):
    client, api = deployment.client(), psutil.Process(deployment.api.pid)
    thread_id = client.threads.create()["thread_id"]
    before = api.memory_info().rss
    with raw_request(deployment.url, f"GET /threads/{thread_id}/stream HTTP/1.1") as stalled:
        assert stalled.recv(12) == b"HTTP/1.1 200"
        steps = script({"emit": 2000, "size": 100_000})
        parts = client.runs.stream(thread_id, "script", input=steps, stream_mode="custom")
        assert numbers(parts) == list(range(2000))
        assert api.memory_info().rss - before < 60 * 2**20  # Of 200 MB that it did not read.
    client.threads.delete(thread_id)


def test_pieces_count_towards_the_size_limit_and_leave_with_their_events(
    limited, client, thread_id
):
    for _ in range(12):
        text = secrets.token_hex(45_000)
        live = list(client.runs.stream(thread_id, "script", input={"text": text}))
        assert live[-1].data["text"] == text
    key = f"events:{{{thread_id}}}"
    pieces = limited.redis.hvals(f"{key}:pieces")
    assert 350_000 < sum(map(len, pieces)) <= int(limited.redis.get(f"{key}:bytes")) <= 500_000
    assert limited.redis.zcard(f"{key}:tickets") == len(pieces)
    run_id = live[0].data["run_id"]
    assert list(client.runs.join_stream(thread_id, run_id, last_event_id="-1")) == live
