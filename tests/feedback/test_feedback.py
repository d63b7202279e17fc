import logging
import time
from uuid import uuid4

import pytest

from agentserver.api.errors import Forbidden
from runs.feedback import tokens
from runs.models import Run


def stream(client, thread_id, keys=("liked", "tone")):
    return list(
        client.runs.stream(thread_id, "echo", input={"messages": ["hi"]}, feedback_keys=keys)
    )


@pytest.fixture
def stored(shared_deployment):
    query = "SELECT key, score, comment FROM feedback_feedback WHERE run_id = %s ORDER BY key"
    return lambda parts: shared_deployment.sql(query, [parts[0].data["run_id"]])


@pytest.mark.parametrize("stateless", [False, True])
def test_each_key_gets_a_url_that_stores_feedback(client, http, url, thread_id, stored, stateless):
    parts = stream(client, None if stateless else thread_id)
    assert [part.event for part in parts[:3]] == ["metadata", "feedback", "values"]
    urls = parts[1].data
    assert urls["liked"].startswith(f"{url}/feedback/tokens/")
    http.post(urls["liked"], json={"score": False, "comment": "meh"}).raise_for_status()
    http.post(urls["liked"], json={"score": 1}).raise_for_status()
    http.get(urls["tone"], params={"score": 0.5}).raise_for_status()
    assert stored(parts) == [("liked", 1, '"meh"'), ("tone", 0.5, None)]


def test_no_keys_no_event(client, thread_id):
    assert "feedback" not in [part.event for part in stream(client, thread_id, ())]


def test_bad_requests_store_nothing_and_no_token_is_logged(
    shared_deployment, client, http, thread_id, stored
):
    parts = stream(client, thread_id)
    liked, tone = parts[1].data.values()
    signature = liked.rpartition(":")[2]
    for response, status in [
        (http.post(f"{tone.rpartition(':')[0]}:{signature}", json={"score": 1}), 403),
        (http.post(f"{liked}é", json={"score": 1}), 403),
        (http.post(liked, json={}), 422),
        (http.post(liked, json={"score": "high"}), 422),
        (http.get(liked, params={"score": "nan"}), 422),
        (http.head(liked, params={"score": 1}), 405),
        (http.post(liked, json={"comment": "x" * 2**16}), 413),
    ]:
        assert response.status_code == status
    client.threads.delete(thread_id)
    assert http.post(liked, json={"score": 1}).status_code == 404
    assert stored(parts) == []
    assert not any(signature in process.log for process in shared_deployment.processes)


@pytest.mark.parametrize("keys", [["a/b"], [""], ["a\n"], ["k" * 65], [1], "a", ["k"] * 21])
def test_keys_are_limited_in_number_and_form(http, keys):
    response = http.post("/runs", json={"assistant_id": "echo", "feedback_keys": keys})
    assert (response.status_code, response.json()["detail"][:13]) == (422, "feedback_keys")


def test_token_expires(monkeypatch):
    run = Run(thread_id=uuid4(), kwargs={"feedback_keys": ["liked"]})
    token, now = tokens.urls(run)["liked"].rpartition("/")[2], time.time()
    assert tokens.subject_of(token) == (run.pk, run.thread_id, "liked")
    monkeypatch.setattr(time, "time", lambda: now + 3 * 3600 + 1)
    with pytest.raises(Forbidden, match="expired"):
        tokens.subject_of(token)


def test_uvicorns_access_log_hides_tokens(caplog):
    logging.getLogger("uvicorn.access").warning("%s %d", "/feedback/tokens/abc?score=1", 200)
    assert caplog.messages == ["/feedback/tokens/hidden 200"]
