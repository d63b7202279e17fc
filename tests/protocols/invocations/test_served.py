"""What the conformance tests leave out, on separate API and worker processes with auth."""

import json
from uuid import UUID, uuid4

import pytest

from tests.harness import eventually
from tests.protocols.invocations.sessions import answer, question
from threads import derived

INVOCATION = "x-agent-invocation-id"


def signals_when_stopped(directory):
    eventually((directory / "stopped").exists)
    seen = json.loads((directory / "stopped").read_text())
    names = ("cancel", "cancel_requested", "pending_input_count", "shutdown", "timeout_exceeded")
    return {name for name in names if seen[name]}


@pytest.fixture
def form(new_session):
    session = new_session(root="/invocations")

    def send(text, **query):
        query = {"agent_session_id": session.name, **query}
        headers = {"x-tone": "warm"}
        return session.http.post("/invocations", content=text, params=query, headers=headers)

    session.send = send
    return session


# The task context


def test_nodes_see_their_turn(session):
    headers = {INVOCATION: (chosen := str(uuid4())), "x-agent-foundry-call-id": "call 7"}
    assert session.say("context", headers=headers) == {
        "task_id": session.thread_id(),
        "input_id": chosen,
        "input": {
            "invocation_id": chosen,
            "session_id": session.name,
            "user_id": "ada",
            "call_id": "call 7",
            "message": "context",
            "stream": False,
        },
        "entry_mode": "fresh",
        "recovery_count": 0,
        "retry_attempt": 0,
        "cancel": False,
        "shutdown": False,
        "cancel_requested": False,
        "timeout_exceeded": False,
        "pending_input_count": 0,
        "is_steered_turn": False,
    }
    assert session.say("context")["entry_mode"] == "resumed"


def test_context_is_stored_nowhere(deployment, session):
    session.say("history")
    tables = deployment.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    rows = " UNION ALL ".join(f"SELECT t::text FROM {table} t" for (table,) in tables)
    stored = " ".join(row for (row,) in deployment.sql(rows))
    assert session.name in stored
    for name in ("invocation_context", "invocation_cancellation_signal"):
        assert name not in stored and name.encode().hex() not in stored


def test_cancel_from_another_api_process_reaches_the_node(deployment, new_session, tmp_path):
    session = new_session()
    running = session.hold(tmp_path)
    with deployment.start_api() as other:
        elsewhere = new_session(other.url)
        assert elsewhere.get(running).json()["status"] == "in_progress"
        assert elsewhere.cancel(running).json()["status"] in ("cancelling", "cancelled")
    assert signals_when_stopped(tmp_path) == {"cancel", "cancel_requested"}
    assert session.ended(running)["error"]["code"] == "cancelled"


# Steering and the queue


def test_new_turn_supersedes_the_running_one(session, tmp_path):
    running = session.hold(tmp_path)
    assert session.say("context", previous_invocation_id=running)["is_steered_turn"] is True
    envelope = session.ended(running)
    assert (envelope["status"], envelope["error"]["code"]) == ("cancelled", "steered")
    assert signals_when_stopped(tmp_path) == {"cancel", "pending_input_count"}
    assert session.say("history") == [f"hold {tmp_path}", "context", "history"]


def test_stream_of_a_superseded_turn_ends_with_steered(session, tmp_path):
    body = {"message": f"hold {tmp_path}", "stream": True}
    query = {"agent_session_id": session.name}
    with session.http.stream("POST", session.root, params=query, json=body) as reply:
        eventually((tmp_path / "holding").exists)
        session.say("history")
        name, data = reply.read().decode().strip().splitlines()[-2:]
    assert (name, json.loads(data.removeprefix("data: "))["code"]) == ("event: error", "steered")


def test_nine_turns_may_wait_and_only_the_newest_runs_with_all_their_text(deployment, new_session):
    session, other = new_session(), new_session()
    texts = [*(f"note {number}" for number in range(8)), "history"]
    deployment.worker.pause()
    try:
        *superseded, newest = map(session.submit, texts)
        assert session.get(newest).json()["status"] == "queued"
        refused = session.post("one too many", background=True)
        assert other.cancel(other.submit("history")).json()["status"] == "cancelled"
    finally:
        deployment.worker.resume()
    assert refused.status_code == 429
    assert session.ended(refused.headers[INVOCATION])["error"]["code"] == "steering_queue_full"
    assert json.loads(session.ended(newest)["response"]) == texts
    assert {session.ended(each)["error"]["code"] for each in superseded} == {"steered"}


# Interrupts


def test_text_gets_past_a_node_that_failed_on_its_answer(session):
    assert session.post(answer(session.post("fragile").json(), "yes")).status_code == 500
    assert session.say("history") == ["fragile", "history"]


def test_rejection_leaves_the_thread_interrupted(session):
    request = session.post("fragile").json()["output"][1]
    no = {"type": "mcp_approval_response", "approval_request_id": request["id"], "approve": False}
    assert session.post([no]).status_code == 409
    assert session.http.get(f"/threads/{session.thread_id()}").json()["status"] == "interrupted"


@pytest.mark.parametrize("output", [{"update": 7}, {"goto": [7]}, '{"goto": {"input": 1}}'])
def test_malformed_command_is_refused_on_arrival(session, output):
    paused = session.post("fragile").json()
    assert session.post(answer(paused, output), background=True).status_code == 400


def test_update_that_the_state_refuses_does_not_ruin_the_session(session, tmp_path):
    (tmp_path / "go").touch()
    paused = session.post(f"twice {tmp_path}").json()
    reply = session.post(answer(paused, {"resume": "a", "update": {"messages": 7}}))
    assert reply.status_code == 400
    assert question(session.post(answer(paused, "b")).json()) == "second?"


# Hooks


def test_each_hook_runs_in_its_process_and_has_its_effect(deployment, form):
    api, (worker,) = deployment.api.pid, deployment.worker.executors()
    assert json.loads(form.send("why?").json()["response"]) == {
        "question": "why?",
        "tone": "warm",
        "limit": 7,
        "session": form.name,
        "pids": {
            "parse_request": api,
            "parse_execution_options": api,
            "build_runnable_config": api,
            "build_task_runnable_config": worker,
            "build_input": worker,
            "node": worker,
            "parse_output": worker,
        },
    }
    assert "warm" not in form.http.get(f"/threads/{form.thread_id()}/runs").text


def test_hooks_choose_the_mode_and_the_precondition(form):
    accepted = form.send("one", later="")
    assert accepted.status_code == 202
    assert form.ended(first := accepted.json()["id"])["status"] == "completed"
    assert form.send("two", after="another").status_code == 409
    streamed = form.send("two", after=first, stream="")
    token, *_, done, _ = (line for line in streamed.text.splitlines() if line[:1] not in ":")
    response = form.ended(streamed.headers[INVOCATION])["response"]
    assert (json.loads(token.removeprefix("data: ")), done) == ({"token": response}, "event: done")


def test_command_from_build_input_lets_text_resume(form):
    assert question(form.send("pause").json()) == "which?"
    assert json.loads(form.send("answer blue").json()["response"])["question"] == "blue"


def test_thread_id_from_a_hook_names_the_conversation(form):
    room = str(uuid4())
    form.send("pause", room=room, agent_session_id="one").raise_for_status()
    reply = form.send("answer red", room=room, agent_session_id="two")
    assert json.loads(reply.json()["response"])["question"] == "red"


def test_failing_hooks_leak_nothing_and_leave_the_session_free(form):
    refused = form.send("")
    assert (refused.status_code, refused.json()) == (400, {"error": "Say something."})
    error = {"code": "internal_error", "message": "Internal server error."}
    for reply in (form.send("break the api"), form.send("hello", object="")):
        assert (reply.status_code, reply.json()) == (500, {"error": error})
    reply = form.send("break the worker")
    assert (reply.status_code, reply.json()) == (500, {"error": error["message"]})
    assert form.send("hello").status_code == 200


# Routes


def test_unusable_targets_are_named(new_session):
    for target, status, cause in (
        ("unhosted", 400, "build_input"),
        ("nonsense", 400, "assistant_id"),
        (uuid4(), 404, "Assistant"),
    ):
        reply = new_session(root=f"/assistants/{target}/invocations").post("hello")
        assert (reply.status_code, cause in reply.json()["error"]) == (status, True)


def test_bare_route_needs_a_choice_among_several_graphs(http):
    reply = http.post("/invocations", json={"message": "hello"})
    assert (reply.status_code, "invocations.graph" in reply.json()["error"]) == (404, True)


def test_each_graph_has_sessions_of_its_own(form, new_session):
    form.send("pause").raise_for_status()
    assert new_session(name=form.name).say("history") == ["history"]


def test_request_id_is_the_trace_id_or_the_request_s_own(session):
    trace = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "x-request-id": "mine"}
    assert session.post("", headers=trace).headers["x-request-id"] == "a" * 32
    assert session.post("history", headers={"x-request-id": "r"}).headers["x-request-id"] == "r"


def test_odd_ids_and_deep_bodies_are_no_server_error(session):
    assert UUID(session.post("history", headers={INVOCATION: "a b"}).headers[INVOCATION])
    assert session.get("a%00%0Ab").status_code == session.cancel("x" * 5000).status_code == 404
    deep = b'{"message": "hi", "x": %s}' % (b"[" * 500 + b"]" * 500)
    assert "nested" in session.http.post(session.root, content=deep).json()["error"]


# Identity and the thread gate


def test_credentials_are_needed_for_all_but_readiness(deployment):
    http = deployment.http()
    assert http.get("/readiness").status_code == 200
    for reply in (http.post("/invocations"), http.get("/invocations/x")):
        assert (reply.status_code, reply.json()) == (401, {"error": "Who are you?"})


def test_user_header_counts_for_nothing_unless_trusted(session, new_session):
    turn = session.post("history").headers[INVOCATION]
    bob = new_session(user="bob", name=session.name)
    bob.http.headers["x-agent-user-id"] = "ada"
    assert bob.get(turn).status_code == 404
    assert bob.say("history", headers={INVOCATION: turn}) == ["history"]


def test_every_route_passes_the_thread_gate(session, new_session, tmp_path):
    running, thread_id = session.hold(tmp_path), session.thread_id()
    root = new_session(user="root").http
    root.patch(f"/threads/{thread_id}", json={"metadata": {"owner": "bob"}}).raise_for_status()
    stale = session.post("history", previous_invocation_id="stale")
    for reply in (session.get(running), session.cancel(running), session.post("history"), stale):
        assert (reply.status_code, thread_id in reply.text) == (404, False)
    root.patch(f"/threads/{thread_id}", json={"metadata": {"owner": "ada"}}).raise_for_status()
    (tmp_path / "go").touch()
    assert session.ended(running)["status"] == "completed"


def test_handlers_may_forbid_a_turn_or_a_cancel(new_session):
    banned, meek = new_session(user="banned"), new_session(user="meek")
    refused = banned.post("history")
    assert (refused.status_code, banned.get(refused.headers[INVOCATION]).status_code) == (403, 404)
    assert meek.cancel(meek.submit("history")).status_code == 403


def test_nobody_can_claim_a_session_s_thread_first(session, new_session):
    thread_id = str(derived.thread_id("chat", "ada", session.name))
    bob = new_session(user="bob").http
    run = {"assistant_id": "chat", "if_not_exists": "create"}
    assert bob.post("/threads", json={"thread_id": thread_id}).status_code == 422
    assert bob.post(f"/threads/{thread_id}/runs", json=run).status_code == 422
    assert session.say("history") == ["history"]
    assert session.thread_id() == thread_id


def test_deleting_the_thread_ends_its_turn_and_removes_its_invocations(
    deployment, session, tmp_path
):
    session.say("history")
    running, thread_id = session.hold(tmp_path), session.thread_id()
    rows = "SELECT count(*) FROM invocations_invocation WHERE session_id = %s"
    assert deployment.sql(rows, [session.name]) == [(2,)]
    session.http.delete(f"/threads/{thread_id}").raise_for_status()
    assert deployment.sql(rows, [session.name]) == [(0,)]
    assert session.get(running).status_code == 404
    assert "cancel" in signals_when_stopped(tmp_path)
    assert session.say("history") == ["history"]


# Recovery


def test_turns_survive_kill_9_with_text_and_answers_applied_once(deployment, new_session, tmp_path):
    places = {verb: tmp_path / verb for verb in ("hold", "twice", "nested")}
    sessions = {verb: new_session() for verb in places}
    for place in places.values():
        place.mkdir()
    turns = {"hold": sessions["hold"].hold(places["hold"])}
    for verb in ("twice", "nested"):
        paused = sessions[verb].post(f"{verb} {places[verb]}").json()
        update = {"messages": [{"role": "user", "content": f"{verb} {places[verb]}"}]}
        turns[verb] = sessions[verb].submit(answer(paused, {"resume": "a", "update": update}))
        eventually((places[verb] / "holding").exists)

    deployment.worker.kill()
    assert sessions["hold"].get(turns["hold"]).json()["status"] == "in_progress"
    for place in places.values():
        (place / "go").touch()
    deployment.worker = deployment.start_worker()

    seen = json.loads(sessions["hold"].ended(turns["hold"])["response"])
    assert (seen["entry_mode"], seen["input_id"]) == ("recovered", turns["hold"])
    assert seen["recovery_count"] >= 1
    assert sessions["hold"].say("history") == [f"hold {places['hold']}", "history"]
    for verb in ("twice", "nested"):
        paused = sessions[verb].ended(turns[verb])
        assert question(paused) == "second?"
        assert sessions[verb].say(answer(paused, "b")) == ["a", "b"]
        assert sessions[verb].say("history") == [*[f"{verb} {places[verb]}"] * 2, "history"]


def test_node_may_hand_its_turn_over_at_shutdown(deployment, session, tmp_path):
    turn = session.hold(tmp_path, "leave")
    leaving = deployment.worker
    leaving.terminate()
    deployment.worker = deployment.start_worker()
    assert leaving.wait(150) == 0
    seen = json.loads(session.ended(turn)["response"])
    assert (seen["entry_mode"], seen["shutdown"]) == ("recovered", False)
    assert session.say("history") == [f"leave {tmp_path}", "history"]
