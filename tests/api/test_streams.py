"""A stream has every event once and in order, or says that it has a gap."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import pytest

from tests.api.support import APP, events, numbers, script
from tests.harness import Deployment, eventually


def stream(client, thread_id, *steps, **options):
    options = {"stream_mode": "custom", **options}
    return client.runs.stream(thread_id, "script", input=script(*steps), **options)


def replay(client, thread_id, run_id, after="-1", **options):
    return list(client.runs.join_stream(thread_id, run_id, last_event_id=after, **options))


def test_a_burst_arrives_whole_and_in_order(client, thread_id):
    assert numbers(stream(client, thread_id, {"emit": 5000})) == list(range(5000))


def test_dropped_redis_connections_lose_nothing(deployment, client, thread_id, gate):
    parts = stream(client, thread_id, {"emit": 1000}, {"gate": gate}, {"emit": 1000})
    received = list(islice(parts, 500))
    for kind in ("normal", "pubsub"):
        deployment.redis.client_kill_filter(_type=kind)
    gate.touch()
    received += parts
    assert numbers(received) == list(range(2000))
    assert "gap" not in events(received)


def test_resuming_after_redis_was_emptied_names_the_gap(deployment, client, thread_id, gate):
    with closing(stream(client, thread_id, {"emit": 5}, {"gate": gate}, {"emit": 2})) as parts:
        metadata, first, *_ = islice(parts, 6)
    deployment.redis.flushall()
    gate.touch()
    run_id = metadata.data["run_id"]
    client.runs.join(thread_id, run_id)

    resumed = replay(client, thread_id, run_id, first.id)

    assert (resumed[0].event, resumed[0].data) == ("gap", {"reason": "expired"})
    assert numbers(resumed) == [5, 6]


def test_a_reader_that_missed_nothing_sees_no_gap_when_redis_is_emptied(
    deployment, client, thread_id, gate
):
    parts = stream(client, thread_id, {"emit": 2}, {"gate": gate}, {"emit": 2})
    received = list(islice(parts, 3))
    deployment.redis.flushall()
    gate.touch()
    assert events([*received, *parts]) == ["metadata", *["custom"] * 4]


def test_an_error_outlives_the_events_before_it(deployment, client, thread_id):
    live = list(stream(client, thread_id, {"emit": 1, "fail": True}))
    deployment.redis.flushall()
    gap, error = replay(client, thread_id, live[0].data["run_id"])
    assert (gap.event, error) == ("gap", live[-1])
    assert error.data == {"error": "ValueError", "message": "a\ufffdb\ufffd"}


def test_a_thread_stream_names_what_expired_while_it_was_away(deployment, client, thread_id):
    first, *_ = stream(client, thread_id, {"emit": 2})
    deployment.redis.flushall()
    with closing(client.threads.join_stream(thread_id, last_event_id=first.id)) as parts:
        gap, done = islice(parts, 2)
    assert gap.event == "gap"
    assert done.data == {"status": "run_done", "run_id": first.data["run_id"]}


def test_a_thread_stream_ends_with_its_thread(client, http, thread_id):
    with http.stream("GET", f"/threads/{thread_id}/stream") as response:
        client.threads.delete(thread_id)
        assert "event:" not in response.read().decode()


def test_a_thread_deleted_mid_stream_leaves_no_events(deployment, client, thread_id):
    parts = stream(client, thread_id, {"emit": 100_000, "pause": 0.001})
    assert numbers(islice(parts, 3)) == [0, 1]
    client.threads.delete(thread_id)
    assert events(parts)[-1] == "error"
    eventually(lambda: deployment.sql("SELECT sum(active) FROM runs_workerprocess") == [(0,)])
    eventually(lambda: not deployment.redis.keys(f"events:{{{thread_id}}}*"))


def test_a_rejoining_client_is_sent_back_with_its_options(client, http, thread_id):
    run_id = client.runs.create(thread_id, "script", input={})["run_id"]
    path = f"/threads/{thread_id}/runs/{run_id}/stream?stream_mode=updates"
    assert http.get(path).headers["location"] == path


def test_a_rolled_back_run_leaves_no_events_to_replay(client, thread_id, gate):
    with closing(stream(client, thread_id, {"emit": 3}, {"gate": gate})) as parts:
        run_id = list(islice(parts, 4))[0].data["run_id"]
        client.runs.cancel(thread_id, run_id, action="rollback", wait=True)
        assert [part.data["error"] for part in parts] == ["RunDeleted"]
    with closing(client.threads.join_stream(thread_id, last_event_id="-")) as parts:
        assert events(islice(parts, 3)) == ["gap", "error", "metadata"]


def test_waits_and_streams_end_while_redis_is_down(deployment, client, thread_id):
    deployment.valkey.stop()
    try:
        assert client.runs.wait(None, "script", input={}) == {"log": ["done"]}
        assert events(stream(client, thread_id, {"emit": 1, "fail": True})) == ["gap", "error"]
    finally:
        deployment.valkey.start()
    assert numbers(stream(client, thread_id, {"emit": 3})) == [0, 1, 2]


def test_a_mode_filter_keeps_namespaced_events(client, thread_id):
    options = {"stream_mode": ["updates", "values"], "stream_subgraphs": True}
    live = list(client.runs.stream(thread_id, "nested", input={}, **options))
    kept = replay(client, thread_id, live[0].data["run_id"], stream_mode="updates")
    assert [name.partition(":")[0] for name in events(kept)] == [
        "metadata",
        "updates|act",
        "updates",
    ]


@pytest.mark.parametrize(("steps", "ending"), [([], "completed"), ([{"fail": True}], "failed")])
def test_lifecycle_mode_tells_when_a_subgraph_starts_and_ends(client, steps, ending):
    parts = client.runs.stream(None, "nested", input=script(*steps), stream_mode="lifecycle")
    started, ended = [part.data for part in parts if part.event == "lifecycle"]
    assert (started["event"], started["graph_name"], ended["event"]) == ("started", "act", ending)
    assert started["namespace"] == ended["namespace"]


@pytest.mark.parametrize(("route", "filler"), [("stream", b": heartbeat"), ("wait", b"\n")])
def test_a_silent_run_keeps_its_connections_alive(http, thread_id, gate, route, filler):
    body = {"assistant_id": "script", "input": script({"gate": gate})}
    accepts = {"Accept": "text/event-stream", "Accept-Encoding": "gzip"}
    path = f"/threads/{thread_id}/runs/{route}"
    with http.stream("POST", path, json=body, headers=accepts) as created:
        assert "content-encoding" not in created.headers
        with http.stream("GET", created.headers["location"]) as joined:
            for response in (created, joined):
                chunks = response.iter_raw()
                assert len(list(islice((c for c in chunks if c.startswith(filler)), 2))) == 2


def test_the_api_answers_while_a_node_blocks_its_loop(client, http, thread_id, gate):
    run = client.runs.create(thread_id, "script", input=script({"block": gate}))
    eventually(lambda: client.runs.get(thread_id, run["run_id"])["status"] == "running")
    assert http.get("/ok?check_db=1").json() == {"ok": True}
    gate.touch()
    assert client.runs.join(thread_id, run["run_id"])["log"] == ["done"]


def test_large_states_and_inputs_arrive_whole(client):
    def grown(_):
        return len(
            list(stream(client, None, {"grow": 5_000_000}, stream_mode="values"))[-1].data["text"]
        )

    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(grown, range(10))) == [5_000_000] * 10
    text = "z" * 10_000_000
    assert client.runs.wait(None, "script", input={"text": text})["text"] == text


def test_hanging_up_cancels_only_the_runs_that_asked_for_it(deployment, client, gate):
    runs = []
    for on_disconnect in ["cancel", "continue"] * 20:
        thread_id = client.threads.create()["thread_id"]
        body = {
            "assistant_id": "script",
            "input": script({"gate": gate}),
            "on_disconnect": on_disconnect,
        }
        with deployment.http().stream(
            "POST", f"/threads/{thread_id}/runs/stream", json=body
        ) as made:
            runs.append((thread_id, made.headers["content-location"].rpartition("/")[2]))

    def statuses(some):
        return {client.runs.get(*run)["status"] for run in some}

    eventually(lambda: statuses(runs[::2]) == {"interrupted"})
    assert {client.runs.get(*run)["cancel_reason"] for run in runs[::2]} == {"disconnect"}
    gate.touch()
    eventually(lambda: statuses(runs[1::2]) == {"success"})
    eventually(lambda: deployment.redis.pubsub_channels("events:*") == [b"events:{idle}"])


def test_events_last_as_long_as_their_run_and_then_expire(gate):
    with Deployment(APP, env={"RESUMABLE_STREAM_TTL_SECONDS": 3}) as deployment:
        deployment.start()
        client = deployment.client()
        slow, quick = (client.threads.create()["thread_id"] for _ in range(2))
        parts = stream(client, slow, {"emit": 1}, {"gate": gate}, {"emit": 1})
        run_id = list(islice(parts, 2))[0].data["run_id"]
        later = list(stream(client, quick, {"emit": 1}))[0].data["run_id"]
        eventually(lambda: not deployment.redis.keys(f"events:{{{quick}}}*"))
        assert events(replay(client, quick, later)) == ["gap"]

        rejoined = client.runs.join_stream(slow, run_id, last_event_id="-1")
        early = list(islice(rejoined, 2))
        gate.touch()
        assert numbers([*early, *rejoined]) == [0, 1]
        eventually(lambda: not deployment.redis.keys("events:*"))
