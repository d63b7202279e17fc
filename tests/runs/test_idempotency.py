from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from tests.runs.server import without_keep_alives

BODY = {"assistant_id": "steps", "input": {"log": ["in"]}}
ROUTES = [
    *("/threads/{}/runs", "/threads/{}/runs/wait", "/threads/{}/runs/stream"),
    *("/runs", "/runs/wait", "/runs/stream", "/runs/batch"),
]


@pytest.fixture
def post(server):
    thread_id, key = server.thread(), str(uuid4())

    def post(route, body=BODY, api=0, **headers):
        return server.http.post(
            server.apis[api % 2].url + route.format(thread_id),
            json=[body, body] if route.endswith("batch") else body,
            headers={"Idempotency-Key": key} | headers,
        )

    return post


def run_ids(reply):
    if location := reply.raise_for_status().headers.get("Content-Location"):
        return (location.rpartition("/")[2],)
    return tuple(run["run_id"] for run in reply.json())


@pytest.mark.parametrize("route", ROUTES)
def test_repeats_get_the_same_run_at_once_or_later(server, post, route):
    mark = str(uuid4())
    body = BODY | {"metadata": {"mark": mark}}
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda api: post(route, body, api), range(6)))
    replies.append(post(route, dict(reversed(body.items()))))

    (given,) = set(map(run_ids, replies))
    made = server.sql("SELECT run_id::text FROM runs_run WHERE metadata->>'mark' = %s", [mark])
    assert sorted(given) == sorted(run_id for (run_id,) in made)
    if route.endswith(("wait", "stream")):
        bodies = set(map(without_keep_alives, replies))
        assert len(bodies) == 1
        assert '["in","a","b","c"]' in "".join(bodies.pop())


@pytest.mark.parametrize("route", ROUTES)
def test_a_key_belongs_to_one_request_of_one_user(post, route):
    first = run_ids(post(route))

    assert post(route, BODY | {"input": {"log": ["other"]}}).status_code == 409
    assert run_ids(post(route, **{"x-user": "bob"})) != first
    assert run_ids(post(route)) == first


def test_a_key_is_tied_to_its_thread(server, post):
    post(ROUTES[0])

    assert post(f"/threads/{server.thread()}/runs").status_code == 409


@pytest.mark.parametrize("strategy", ["reject", "interrupt", "rollback"])
def test_a_repeat_is_no_double_text(server, post, strategy):
    body = BODY | {"input": {"log": [], "do": "wait"}, "multitask_strategy": strategy}
    run = post(ROUTES[0], body).json()

    assert run_ids(post(ROUTES[0], body)) == (run["run_id"],)
    server.release(run)
    assert server.join(run)["log"] == ["a", "b", "c"]


def test_a_refused_request_does_not_use_up_its_key(server, post):
    route = f"/threads/{(thread_id := uuid4())}/runs"
    assert post(route).status_code == 404

    server.client.threads.create(thread_id=str(thread_id))
    assert post(route).status_code == 200


def test_a_run_that_was_rolled_back_is_not_made_again(server, post):
    body = BODY | {"after_seconds": 3600}
    server.cancel(post(ROUTES[0], body).json(), action="rollback", wait=True)

    assert post(ROUTES[0], body).status_code == 409


def test_an_expired_key_makes_a_new_run(server, post):
    (first,) = run_ids(post("/runs"))
    server.sql("UPDATE runs_idempotencykey SET expires_at = now() WHERE run_id = %s", [first])

    assert run_ids(post("/runs")) != (first,)


@pytest.mark.parametrize("key", ["", "k" * 256])
def test_a_key_of_a_wrong_length_is_refused(post, key):
    assert post("/runs", **{"Idempotency-Key": key}).status_code == 422
