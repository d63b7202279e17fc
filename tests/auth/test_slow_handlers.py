"""A request that waits for a handler holds nothing that another request needs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import eventually

WAITING = 60
RUN = {"assistant_id": "echo", "input": {"messages": ["hi"]}}


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/threads/{}", None),
        ("POST", "/threads/{}/runs", RUN),
        ("POST", "/threads/{}/state", {"values": {}}),
        ("POST", "/threads/{}/runs/crons", {**RUN, "schedule": "0 0 1 1 *"}),
        ("DELETE", "/threads/{}", None),
    ],
)
def test_others_are_served_while_sixty_handlers_wait(threads_only, method, path, body):
    def signed_in(user):
        return threads_only.http(headers={"authorization": user})

    slow, blocking, census = map(signed_in, ("slow", "blocking", "census"))
    thread_id = blocking.post("/threads").json()["thread_id"]

    def waiting():
        return int(census.get("/threads/search").json()["detail"])

    with ThreadPoolExecutor(WAITING) as clients:
        asked = [
            clients.submit(slow.request, method, path.format(thread_id), json=body)
            for _ in range(WAITING)
        ]
        try:
            eventually(lambda: waiting() == WAITING)
            assert blocking.get("/ok?check_db=1").status_code == 200
            # This handler reads the store from the loop, and the run locks the same thread.
            answer = blocking.post(f"/threads/{thread_id}/runs/wait", json=RUN).json()
            assert len(answer["messages"]) == 2
            assert waiting() == WAITING
        finally:
            release = signed_in("release")
            eventually(lambda: release.post("/threads/count") and all(a.done() for a in asked))
    assert {each.result().status_code for each in asked} == {404}
