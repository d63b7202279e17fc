"""What a client of the Invocations protocol can rely on; see docs/invocations.md."""

import hashlib
import json
import uuid
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

INVOCATION = "x-agent-invocation-id"
SESSION = "x-agent-session-id"
INTERRUPT = "__hosted_agent_adapter_interrupt__"
DONE = ("done", {})


def frames(reply):
    """Yield (event name or None, decoded data) for each SSE frame, skipping comments."""
    assert reply.status_code == 200
    event = None
    for line in reply.iter_lines():
        field, _, value = line.partition(": ")
        if field == "event":
            event = value
        elif field == "data":
            yield event, json.loads(value)
            event = None


def spoken(received):
    return "".join(data["token"] for event, data in received if event is None)


def refusal(reply):
    """The status of an error reply, whose body must be {"error": <some text>}."""
    error = reply.json().get("error")
    assert isinstance(error, str) and error, reply.text
    return reply.status_code


def pauses(body):
    """Map each pending question to its (function_call, mcp_approval_request) pair."""
    items = body.get("output", [])
    return {
        json.loads(call["arguments"])["value"].get("question"): (call, request)
        for call, request in zip(items[::2], items[1::2], strict=True)
    }


def answer(call, output):
    return {"type": "function_call_output", "call_id": call["call_id"], "output": output}


def verdict(request, approve, **extra):
    item = {"type": "mcp_approval_response", "approval_request_id": request["id"]}
    return {**item, "approve": approve, **extra}


def resumed_with(body):
    """The value that interrupt() returned inside the graph."""
    assert "output" not in body
    return json.loads(body["response"].removeprefix("answer: "))


# Requests and sessions


def test_readiness(http):
    reply = http.get("/readiness")
    assert (reply.status_code, reply.json()) == (200, {"status": "healthy"})


def test_turn_returns_only_the_text_and_ignores_unknown_fields(caller):
    assert caller.say("grüß dich\n🙂", colour="blue") == {"response": "echo: grüß dich\n🙂"}


def test_generated_session_id_continues_the_conversation(http, new_caller):
    first, other = (http.post("/invocations", json={"message": "count"}) for _ in range(2))
    assert first.json() == other.json() == {"response": "turns: 1"}
    assert first.headers[SESSION] != other.headers[SESSION]
    assert first.headers[INVOCATION] != other.headers[INVOCATION]
    assert new_caller(first.headers[SESSION]).say("count") == {"response": "turns: 2"}


def test_client_may_choose_ids_that_are_not_uuids(new_caller):
    caller = new_caller(f"Team_7.chat:{uuid.uuid4()}".ljust(256, "x"))
    chosen = f"Order_7.try:{uuid.uuid4()}"
    reply = caller.post("hello", invocation_id=chosen)
    assert (reply.headers[SESSION], reply.headers[INVOCATION]) == (caller.session, chosen)
    stored = caller.get(chosen)
    assert stored.headers[INVOCATION] == chosen
    assert stored.json() == {
        "id": chosen,
        "status": "completed",
        "agent_session_id": caller.session,
        "response": "echo: hello",
    }


def test_users_with_the_same_session_id_have_separate_conversations(caller, new_caller):
    ada, bob = (new_caller(caller.session, user) for user in ("ada", "bob"))
    ada.say("hello")
    assert bob.say("count") == {"response": "turns: 1"}
    assert caller.say("count") == {"response": "turns: 1"}
    assert ada.say("count") == {"response": "turns: 2"}


def test_malformed_bodies_are_refused_without_starting_a_turn(http, caller):
    bodies = [
        [],
        {},
        *({"message": message} for message in ("", 7, [], ["text"], {"role": "user"})),
        {"message": "hi", "stream": "yes"},
        {"message": "hi", "background": 1},
        {"message": "hi", "background": True, "stream": True},
        {"message": "hi", "previous_invocation_id": ""},
        {"message": "hi", "previous_invocation_id": 7},
    ]
    for content in ["", "{not json", *map(json.dumps, bodies)]:
        reply = http.post(
            "/invocations",
            params={"agent_session_id": caller.session},
            headers={"content-type": "application/json"},
            content=content,
        )
        assert refusal(reply) == 400, content
        assert reply.headers[SESSION] == caller.session
    assert caller.say("count") == {"response": "turns: 1"}


def test_graph_failure_is_a_500_and_the_session_lives_on(caller):
    reply = caller.post("fail")
    assert (reply.status_code, reply.json()) == (500, {"error": "Internal server error."})
    envelope = caller.get(reply.headers[INVOCATION]).json()
    assert (envelope["status"], envelope["error"]["code"]) == ("failed", "internal_error")
    assert "response" not in envelope
    assert caller.say("count") == {"response": "turns: 2"}


def test_previous_invocation_id_must_name_the_latest_accepted_turn(caller):
    first = caller.post("one").headers[INVOCATION]
    second = caller.post("two", previous_invocation_id=first).raise_for_status()
    for mode in ({}, {"stream": True}, {"background": True}):
        stale = caller.post("three", previous_invocation_id=first, **mode)
        assert refusal(stale) == 409
        envelope = caller.wait(stale.headers[INVOCATION], "failed")
        assert envelope["error"]["code"] == "conversation_precondition_failed"
    latest = second.headers[INVOCATION]
    assert caller.say("count", previous_invocation_id=latest) == {"response": "turns: 3"}


# Streaming


def test_stream_is_token_frames_then_done(caller):
    reply = caller.post("two\nlines é", stream=True)
    assert reply.headers["content-type"].startswith("text/event-stream")
    assert "no-cache" in reply.headers["cache-control"]
    assert reply.headers[SESSION] == caller.session
    tokens = [(None, {"token": token}) for token in ("echo: ", "two\n", "lines ", "é")]
    assert list(frames(reply)) == [*tokens, DONE]
    assert caller.get(reply.headers[INVOCATION]).json()["response"] == "echo: two\nlines é"
    assert caller.say("count") == {"response": "turns: 2"}


def test_stream_reports_a_graph_failure_as_its_last_frame(caller):
    [(event, error)] = frames(caller.post("fail", stream=True))
    assert (event, error["code"]) == ("error", "internal_error")
    assert error["message"]


def test_stream_delivers_tokens_live_and_ends_with_an_error_when_cancelled(caller):
    with caller.open_stream("sleep 120") as reply:
        caller.sleepers.append(reply.headers[INVOCATION])
        received = frames(reply)
        assert next(received) == (None, {"token": "dozing "})
        caller.cancel(reply.headers[INVOCATION]).raise_for_status()
        [(event, error)] = received
    assert (event, error["code"]) == ("error", "cancelled")
    assert caller.say("count") == {"response": "turns: 2"}


def test_turn_survives_a_dropped_stream(caller):
    with caller.open_stream("sleep 1") as reply:
        next(frames(reply))
    assert caller.wait(reply.headers[INVOCATION], "completed")["response"] == "slept 1"


# Background invocations and concurrency


def test_background_turn_is_accepted_then_polled(caller):
    reply = caller.post("hello", background=True)
    assert reply.status_code == 202
    accepted = reply.json()
    assert accepted.pop("status") in {"queued", "in_progress"}
    assert accepted == {"id": reply.headers[INVOCATION], "agent_session_id": caller.session}
    finished = caller.wait(accepted["id"], "completed")
    assert finished == {**accepted, "status": "completed", "response": "echo: hello"}
    assert caller.say("count") == {"response": "turns: 2"}
    assert caller.get(accepted["id"]).json() == finished


def test_unknown_invocation_is_a_404(caller):
    for unknown in (str(uuid.uuid4()), f"never-{uuid.uuid4()}"):
        assert refusal(caller.get(unknown)) == 404
        assert refusal(caller.cancel(unknown)) == 404


def test_cancel_stops_a_running_turn_and_frees_the_session(caller):
    running = caller.occupy()
    identity = {"id": running, "agent_session_id": caller.session}
    assert caller.get(running).json() == {**identity, "status": "in_progress"}
    reply = caller.cancel(running)
    assert reply.status_code == 200
    assert reply.json().items() >= identity.items()
    assert reply.json()["status"] in {"cancelling", "cancelled"}
    envelope = caller.wait(running, "cancelled")
    assert envelope["error"]["code"] == "cancelled"
    assert "response" not in envelope
    assert caller.say("hello", previous_invocation_id=running) == {"response": "echo: hello"}


def test_cancel_leaves_a_finished_turn_alone(caller):
    for text, status in (("hello", "completed"), ("fail", "failed")):
        envelope = caller.wait(caller.submit(text), status)
        reply = caller.cancel(envelope["id"])
        assert (reply.status_code, reply.json()) == (200, envelope)


def test_cancel_answers_the_blocked_caller_with_409(caller):
    chosen = str(uuid.uuid4())
    caller.sleepers.append(chosen)
    with ThreadPoolExecutor(1) as pool:
        blocked = pool.submit(caller.post, "sleep 120", invocation_id=chosen)
        while caller.get(chosen).status_code == 404:
            assert not wait([blocked], timeout=0.05).done
        caller.wait(chosen, "in_progress")
        caller.cancel(chosen).raise_for_status()
        assert refusal(blocked.result()) == 409


def test_busy_session_refuses_further_turns(caller):
    running = caller.occupy()
    for mode in ({}, {"stream": True}, {"background": True}):
        reply = caller.post("me too", **mode)
        assert refusal(reply) == 409
        envelope = caller.wait(reply.headers[INVOCATION], "failed")
        assert envelope["error"]["code"] == "conversation_locked"
    assert caller.get(running).json()["status"] == "in_progress"


def test_busy_session_blocks_neither_other_sessions_nor_other_users(caller, new_caller):
    caller.occupy()
    assert new_caller().say("count") == {"response": "turns: 1"}
    assert new_caller(caller.session, "ada").say("count") == {"response": "turns: 1"}


def test_only_one_of_several_simultaneous_first_turns_is_accepted(caller):
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: caller.post("sleep 120", background=True), range(4)))
    caller.sleepers.extend(reply.headers[INVOCATION] for reply in replies)
    assert sorted(reply.status_code for reply in replies) == [202, 409, 409, 409]


# Interrupts


def test_interrupt_becomes_a_function_call_and_an_approval_request(caller):
    body = caller.say("ask ship it?")
    assert body["response"] == ""
    call, request = body["output"]
    interrupt_id = call["call_id"]
    digest = hashlib.sha256(interrupt_id.encode()).hexdigest()[:32]
    shared = {"name": INTERRUPT, "arguments": call["arguments"]}
    assert json.loads(call["arguments"]) == {
        "interrupt_id": interrupt_id,
        "value": {"question": "ship it?"},
    }
    assert call == {
        "type": "function_call",
        "id": f"fc_{digest}",
        "call_id": interrupt_id,
        "status": "completed",
        **shared,
    }
    assert request == {
        "type": "mcp_approval_request",
        "id": f"mcpr_{digest}",
        "server_label": "langgraph",
        **shared,
    }


def test_function_call_output_becomes_the_resume_value(new_caller):
    cases = [
        ("yes", "yes"),
        ("42", "42"),
        ('{"size": 3}', '{"size": 3}'),
        ({"size": 3}, {"size": 3}),
        ('{"resume": {"size": 3}}', {"size": 3}),
        ({"resume": False}, False),
        ({"resume": None}, None),
        ([{"type": "input_text", "text": "ye"}, {"type": "input_text", "text": "s"}], "yes"),
    ]
    for output, expected in cases:
        caller = new_caller()
        call, _ = caller.say("ask size?")["output"]
        assert resumed_with(caller.say([answer(call, output)])) == expected, output


def test_function_call_output_can_update_the_state(caller):
    call, _ = caller.say("ask size?")["output"]
    update = {"messages": [{"role": "user", "content": "ask again"}]}
    assert resumed_with(caller.say([answer(call, {"resume": 3, "update": update})])) == 3
    assert caller.say("count") == {"response": "turns: 3"}


def test_approval_resumes_with_the_interrupt_value_and_adds_no_user_message(caller):
    _, request = caller.say("ask ship it?")["output"]
    assert resumed_with(caller.say([verdict(request, True)])) == {"question": "ship it?"}
    assert caller.say("count") == {"response": "turns: 2"}


def test_rejection_fails_the_turn_and_keeps_the_interrupt_pending(caller):
    call, request = caller.say("ask ship it?")["output"]
    no = [verdict(request, False, reason="too risky")]
    reply = caller.post(no)
    assert refusal(reply) == 409
    assert "too risky" in reply.json()["error"]
    assert caller.wait(caller.submit(no), "failed")["error"]["code"] == "interrupt_rejected"
    [(event, error)] = frames(caller.post(no, stream=True))
    assert (event, error["code"]) == ("error", "interrupt_rejected")
    assert resumed_with(caller.say([answer(call, "fine")])) == "fine"


def test_tool_review_turns_a_verdict_into_one_decision_per_action(new_caller):
    for approve, decision in (
        (True, {"type": "approve"}),
        (False, {"type": "reject", "message": "my reason"}),
    ):
        caller = new_caller()
        _, request = caller.say("review send")["output"]
        body = caller.say([verdict(request, approve, reason="my reason")])
        assert resumed_with(body) == {"decisions": [decision, decision]}


def test_tool_review_refuses_a_decision_that_an_action_forbids(caller):
    _, request = caller.say("review mandatory")["output"]
    assert refusal(caller.post([verdict(request, False)])) == 409
    body = caller.say([verdict(request, True)])
    assert resumed_with(body) == {"decisions": [{"type": "approve"}] * 2}


def test_contradictory_verdicts_fail_unless_a_function_call_output_settles_it(caller):
    call, request = caller.say("review send")["output"]
    both = [verdict(request, True), verdict(request, False)]
    assert refusal(caller.post(both)) == 409
    assert resumed_with(caller.say([*both, answer(call, "mine")])) == "mine"


def test_text_or_an_unknown_id_repeats_the_pending_items(caller):
    paused = caller.say("ask ship it?")
    call, _ = paused["output"]
    assert caller.say("are you there?") == paused
    assert caller.say([answer({"call_id": "unknown"}, "yes")]) == paused
    assert caller.say([verdict({"id": "mcpr_unknown"}, False)]) == paused
    assert resumed_with(caller.say([answer(call, "yes")])) == "yes"
    assert caller.say("count") == {"response": "turns: 2"}


def test_answer_with_nothing_pending_is_invalid(caller):
    call, _ = caller.say("ask ship it?")["output"]
    yes = [answer(call, "yes")]
    caller.say(yes)
    assert refusal(caller.post(yes)) == 400
    assert caller.wait(caller.submit(yes), "failed")["error"]["code"] == "invalid_hitl_input"
    [(event, error)] = frames(caller.post(yes, stream=True))
    assert (event, error["code"]) == ("error", "invalid_hitl_input")


def test_malformed_items_are_refused_even_while_paused(caller):
    call, request = caller.say("ask ship it?")["output"]
    for item in (
        {"type": "message", "role": "user", "content": "yes"},
        {"type": "function_call_output", "output": "yes"},
        {"type": "function_call_output", "call_id": call["call_id"]},
        {"type": "mcp_approval_response", "approve": True},
        answer(call, 7),
        verdict(request, "yes"),
        verdict(request, False, reason=7),
    ):
        assert refusal(caller.post([item], background=True)) == 400, item


def test_parallel_interrupts_are_answered_together_and_one_rejection_blocks_all(caller):
    pending = pauses(caller.say("both"))
    assert set(pending) == {"left", "right"}
    (left, _), (_, right) = pending["left"], pending["right"]
    assert refusal(caller.post([answer(left, "lost"), verdict(right, False)])) == 409
    body = caller.say([verdict(right, True), answer(left, "L")])
    assert body == {"response": 'left: "L", right: {"question": "right"}'}


def test_parallel_interrupts_are_answered_one_by_one(caller):
    pending = pauses(caller.say("both"))
    (left, _), (right, _) = pending["left"], pending["right"]
    remaining = {"right": pending["right"]}
    assert pauses(caller.say([answer(left, "L")])) == remaining
    assert pauses(caller.say([answer(left, "too late")])) == remaining
    assert caller.say([answer(right, "R")]) == {"response": 'left: "L", right: "R"'}


def test_pause_and_resume_while_streaming(caller):
    *items, last = frames(caller.post("ask ship it?", stream=True))
    assert [(event, item["type"]) for event, item in items] == [
        ("output_item", "function_call"),
        ("output_item", "mcp_approval_request"),
    ]
    assert last == DONE
    assert list(frames(caller.post("well?", stream=True))) == [*items, DONE]
    received = list(frames(caller.post([answer(items[0][1], "yes")], stream=True)))
    assert (spoken(received), received[-1]) == ('answer: "yes"', DONE)


def test_pause_and_resume_in_the_background(caller):
    paused = caller.wait(caller.submit("ask ship it?"), "completed")
    call, _ = paused["output"]
    resumed = caller.submit([answer(call, "yes")], previous_invocation_id=paused["id"])
    assert resumed_with(caller.wait(resumed, "completed")) == "yes"
    assert caller.get(paused["id"]).json() == paused


# Where the original falls short


@pytest.mark.beyond_reference
def test_paused_turn_does_not_repeat_the_previous_reply(caller):
    """The original returns the thread's last AI message even when an earlier turn wrote it."""
    caller.say("hello")
    assert caller.say("ask ship it?")["response"] == ""


@pytest.mark.beyond_reference
def test_stream_carries_a_reply_that_no_model_streamed(caller):
    """The original forwards only model chunks, so a streaming client never sees this reply."""
    received = list(frames(caller.post("canned", stream=True)))
    assert (spoken(received), received[-1]) == ("canned reply", DONE)


@pytest.mark.beyond_reference
def test_invocation_is_invisible_to_other_users(new_caller):
    """With its local store, the original lets any user read or cancel an id they know."""
    ada = new_caller(user="ada")
    running = ada.occupy()
    for stranger in (new_caller(ada.session, "bob"), new_caller(ada.session)):
        assert stranger.get(running).status_code == 404
        assert stranger.cancel(running).status_code == 404
    assert ada.get(running).json()["status"] == "in_progress"


@pytest.mark.beyond_reference
def test_exception_text_is_withheld_in_every_mode(caller):
    """The original hides it from a blocking caller, yet prints it in the stream and envelope."""
    reply = caller.post("fail", stream=True)
    assert "private detail" not in reply.text
    assert "private detail" not in json.dumps(caller.wait(reply.headers[INVOCATION], "failed"))


@pytest.mark.beyond_reference
def test_reusing_the_id_of_a_running_turn_does_not_harm_it(caller):
    """In the original, a client's retry marks the turn that is still running as failed."""
    running = caller.occupy()
    assert refusal(caller.post("sleep 120", background=True, invocation_id=running)) == 409
    assert caller.get(running).json()["status"] == "in_progress"


@pytest.mark.beyond_reference
def test_reusing_the_id_of_a_finished_turn_is_a_conflict(caller):
    """The original answers this retry with a 500."""
    finished = caller.post("hello").headers[INVOCATION]
    assert refusal(caller.post("hello", invocation_id=finished)) == 409
    assert caller.get(finished).json()["response"] == "echo: hello"
    assert caller.say("count") == {"response": "turns: 2"}


@pytest.mark.beyond_reference
def test_unusable_session_id_is_refused(new_caller):
    """The original swaps in a random id, so a client that keeps its own loses all history."""
    for session in ("ada@example.com", "x" * 257):
        assert refusal(new_caller(session).post("hello")) == 400


@pytest.mark.beyond_reference
def test_empty_object_is_a_valid_resume_value(caller):
    """The original hands {} to LangGraph bare, where it reads as a map that answers nothing."""
    call, _ = caller.say("ask options?")["output"]
    assert resumed_with(caller.say([answer(call, {"resume": {}})])) == {}


@pytest.mark.beyond_reference
def test_content_part_whose_text_is_no_string_is_refused(caller):
    """The original answers 500 and leaves the invocation in_progress for good."""
    call, _ = caller.say("ask size?")["output"]
    assert refusal(caller.post([answer(call, [{"type": "input_text", "text": 5}])])) == 400
    assert resumed_with(caller.say([answer(call, "5")])) == "5"
