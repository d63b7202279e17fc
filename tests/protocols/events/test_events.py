import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from agentserver.events.entries import EventId
from agentserver.protocols.events.wire import seq_of
from tests.harness import Deployment, eventually
from tests.protocols.events.wire import Wire, data, phases, until

CONFIG = Path(__file__).parent / "app/langgraph.json"
SUM = {"messages": [{"role": "user", "content": "1 + 2?"}]}


@pytest.fixture(scope="module")
def deployment():
    with Deployment(CONFIG, env={"AGENTSERVER_LEASE_SECONDS": 5}) as started:
        started.start()
        yield started


@pytest.fixture
def url(deployment):
    return deployment.url


@pytest.fixture
def wire(http):
    return Wire(http)


def socket_to(url, thread_id):
    return connect(f"ws{url.removeprefix('http')}/threads/{thread_id}/stream/events")


def ask(socket, method, **params):
    socket.send(json.dumps({"id": 1, "method": method, "params": params}))


def received(socket):
    while True:
        yield json.loads(socket.recv(timeout=90))


def test_seq_is_safe_for_javascript_for_two_centuries():
    year_2250 = (2250 - 1970) * 366 * 86_400_000
    assert seq_of(EventId(year_2250, 2**31)) < 2**53


def test_tools_whole_messages_and_named_channels(wire):
    wire.start("agent", SUM)
    events = wire.heard("completed", "tools", "messages", "custom:counts")
    assert [each["event"] for each in data(events, "tools")] == ["tool-started", "tool-finished"]
    blocks = [
        m["content"] for m in data(events, "messages") if m["event"] == "content-block-finish"
    ]
    assert [block.get("name") or block["text"] for block in blocks] == ["add", "It is 3"]
    assert data(events, "custom") == [{"name": "counts", "payload": n} for n in (1, 2, 3, 4)]
    assert data(wire.heard("completed", "custom:other"), "custom") == []


def test_each_state_comes_just_after_its_checkpoint(wire):
    wire.start("agent", SUM)
    events = wire.heard("completed", "values", "checkpoints")[2:-1]
    assert [event["method"] for event in events] == ["checkpoints", "values"] * 4
    for checkpoint, values in zip(data(events, "checkpoints"), data(events, "values"), strict=True):
        stored = wire.http.get(f"/threads/{wire.thread_id}/state/{checkpoint['id']}").json()
        assert stored["values"] == values


def test_ordinary_streams_show_the_same_for_a_protocol_run_as_for_any_other(client, wire):
    def shown(thread_id, run_id):
        parts = client.runs.join_stream(thread_id, run_id, last_event_id="-1")
        return [(part.event, sorted(part.data)) for part in parts]

    other = client.threads.create()["thread_id"]
    ordinary = client.runs.create(other, "pair", input={"log": []})["run_id"]
    assert shown(wire.thread_id, wire.start("pair", {"log": []})) == shown(other, ordinary)
    parts = client.threads.join_stream(wire.thread_id, last_event_id="-")
    names = {next(parts).event for _ in range(5)}
    assert names == {"metadata", "values"}


def test_an_ordinary_run_shows_its_lifecycle_and_values(client, wire):
    with wire.listening("values") as events:  # Before the thread exists.
        run = client.runs.create(wire.thread_id, "agent", input=SUM, if_not_exists="create")
        heard = until(events, "completed")
        client.runs.create(wire.thread_id, "pair", input={})
        assert phases(until(events, "interrupted")) == ["running", "interrupted"]
    assert [len(values["messages"]) for values in data(heard, "values")] == [1, 2, 3, 4]
    assert heard[0]["event_id"].split(":")[:2] == ["synth", run["run_id"]]


def test_a_chat_message_is_streamed_only_in_the_assistants_role(client):
    with client.threads.stream(assistant_id="roles") as thread:
        thread.run.start(input=SUM)
        assert [str(message.text) for message in thread.messages] == ["I am the assistant"]


MARKED = {"configurable": {"__event_streaming_v2": True}}


def test_an_ordinary_run_can_ask_for_every_channel(client, wire):
    result = client.runs.wait(
        wire.thread_id, "agent", input=SUM, config=MARKED, if_not_exists="create"
    )
    assert len(result["messages"]) == 4
    events = wire.heard("completed", "tools", "messages")
    assert [each["event"] for each in data(events, "tools")] == ["tool-started", "tool-finished"]
    assert data(events, "messages")[0]["event"] == "message-start"


@pytest.mark.parametrize("answer", [True, "yes", {"decision": "approve"}])
def test_a_bare_answer_is_announced_by_its_interrupts_id(client, wire, answer):
    wire.start("pair", {})
    first, second = data(wire.heard("interrupted", "input"), "input.requested")
    for resume in [{first["interrupt_id"]: "no"}, answer]:
        state = client.runs.wait(wire.thread_id, "pair", command={"resume": resume}, config=MARKED)
    assert dict(state["log"]) == {first["payload"]: "no", second["payload"]: answer}
    answered = data(wire.heard("completed", "input"), "input.answered")
    assert [each["interrupt_ids"] for each in answered] == [
        [first["interrupt_id"]],
        [second["interrupt_id"]],
    ]


def test_a_breakpoint_is_an_interruption_for_late_subscribers_too(wire):
    wire.finish("agent", SUM, interrupt_before=["report"])
    wire.finish("agent", None)
    assert phases(wire.heard("completed")) == ["running", "interrupted", "running", "completed"]


def test_each_of_two_interrupts_is_answered_once_however_many_try(client, wire):
    wire.start("pair", {})
    asked = data(wire.heard("interrupted", "input"), "input.requested")
    assert (
        wire.command("run.start", assistant_id="pair", input="yes")["error"] == "invalid_argument"
    )

    def respond(request):
        return wire.command("input.respond", interrupt_id=request["interrupt_id"], response=False)

    with ThreadPoolExecutor(6) as pool:
        outcomes = sorted(reply.get("error", "") for reply in pool.map(respond, asked * 3))
    assert outcomes == ["", "", *["no_such_interrupt"] * 4]
    events = wire.heard("completed", "input", "values")
    assert sorted(data(events, "values")[-1]["log"]) == [["left", False], ["right", False]]
    answered = [each["interrupt_ids"] for each in data(events, "input.answered")]
    assert sorted(answered) == sorted([request["interrupt_id"]] for request in asked)


def test_state_can_be_read_listed_and_forked(client, wire):
    wire.finish("agent", SUM)
    listed = wire.command("state.listCheckpoints", limit=2)["result"]["checkpoints"]
    assert [each["step"] for each in listed] == [3, 2]
    got = wire.command("state.get", namespace=[], keys=["absent"])["result"]
    assert (got["values"], got["checkpoint"]["id"]) == ({}, listed[0]["id"])
    assert wire.command("state.get", namespace=["absent:1"])["type"] == "error"
    assert wire.command("state.fork", checkpoint_id=wire.thread_id)["error"] == "no_such_checkpoint"
    fork = wire.command("state.fork", checkpoint_id=listed[1]["id"])["result"]
    assert len(client.runs.join(fork["thread_id"], fork["run_id"])["messages"]) == 4


def test_last_event_id_is_the_same_as_since(wire):
    wire.start("agent", SUM)
    events = wire.heard("completed", "updates")
    again = wire.heard("completed", "updates", headers={"Last-Event-ID": str(events[1]["seq"])})
    assert [event["seq"] for event in again] == [event["seq"] for event in events[2:]]


def test_a_gap_is_named_only_to_a_client_that_has_one(deployment, wire):
    wire.start("agent", SUM)
    first = wire.heard("completed", "values")
    deployment.redis.delete(*deployment.redis.keys(f"*events*{wire.thread_id}*"))
    assert [each["type"] for each in wire.heard("completed", since=first[1]["seq"])] == [
        "error",
        "event",
    ]
    wire.finish("agent", SUM)
    assert wire.heard("completed", since=first[1]["seq"])[0]["type"] == "error"
    for since in (first[-1]["seq"], None):
        assert {each["type"] for each in wire.heard("completed", since=since)} == {"event"}


def test_bad_commands_start_nothing(client, wire):
    wire.finish("agent", SUM)
    for method, params, code in [
        ("run.start", {"assistant_id": "agent", "config": 5}, "invalid_argument"),
        ("run.start", {"assistant_id": ["agent"]}, "invalid_argument"),
        ("input.respond", {"responses": []}, "invalid_argument"),
        ("input.respond", {"interrupt_id": "x", "response": 1}, "no_such_interrupt"),
        ("input.inject", {}, "not_supported"),
        ("state.listCheckpoints", {"before": "x"}, "invalid_argument"),
        ("agent.getTree", {"run_id": wire.thread_id}, "no_such_run"),
    ]:
        assert wire.command(method, **params)["error"] == code
    assert len(client.runs.list(wire.thread_id)) == 1


def test_a_second_subscription_is_replayed_to_and_the_first_is_not(url, wire):
    wire.start("agent", SUM)
    with socket_to(url, wire.thread_id) as socket:
        events = received(socket)
        ask(socket, "subscription.subscribe", channels=["lifecycle"])
        until(events, "completed")
        ask(socket, "subscription.subscribe", channels=["updates"])
        assert next(events)["type"] == "success"
        assert [next(events)["method"] for _ in range(3)] == ["updates"] * 3
        wire.start("agent", SUM)
        assert phases(until(events, "completed")) == ["running", "completed"]


def test_a_socket_closes_with_the_reason(client, url, wire):
    wire.finish("agent", SUM)
    for thread_id, code in [("nonsense", 4400), (wire.thread_id, 4404)]:
        with socket_to(url, thread_id) as socket, pytest.raises(ConnectionClosed) as closed:
            if code == 4404:
                ask(socket, "subscription.subscribe", channels=["lifecycle"])
                until(received(socket), "completed")
                client.threads.delete(thread_id)
            list(received(socket))
        assert closed.value.rcvd.code == code


def test_numbering_survives_the_death_of_a_worker(deployment, wire, tmp_path):
    marker = tmp_path / "reached"
    with wire.listening("values") as events:
        wire.start("crashy", {"marker": str(marker)}, durability="sync")
        live = until(events, "running")
        eventually(marker.exists)
        deployment.worker.kill()
        deployment.worker = deployment.start_worker()
        live += until(events, "completed")
    assert phases(live) == ["running", "running", "completed"]
    assert data(live, "values")[-1]["log"] == ["survived"]
    numbers = [event["seq"] for event in live]
    assert numbers == sorted(set(numbers))
    assert [event["seq"] for event in wire.heard("completed", "values")] == numbers
