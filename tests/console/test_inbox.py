import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.console.support import at_rest, paused, say, words
from tests.harness import eventually


def opened(staff, thread_id):
    """The form's hidden state, and the prefix of its first question's fields."""
    page = staff.get(f"inbox/{thread_id}/").text
    seen = re.search(r'name="seen" value="([^"]+)"', page)[1]
    return seen, re.search(r'name="([0-9a-f]{32}(-0)?)-', page)[1]


def answer(staff, thread_id, form=None, expect=200, **fields):
    seen, prefix = form or opened(staff, thread_id)
    named = {f"{prefix}-{name}": value for name, value in fields.items()}
    return words(staff.post(f"inbox/{thread_id}/", expect, seen=seen, **named))


def tool_results(client, thread_id):
    messages = at_rest(client, thread_id)["values"]["messages"]
    return [message["content"] for message in messages if message["type"] == "tool"]


@pytest.mark.parametrize(
    ("graph", "fields", "result"),
    [
        ("support", {"decision": "approve"}, "Order 7 is refunded."),
        ("support", {"decision": "edit", "arguments": '{"order_id": 8}'}, "Order 8 is refunded."),
        ("support", {"decision": "reject", "message": "Too late"}, "with reason: Too late"),
        ("support", {"decision": "respond", "message": "Paid by hand"}, "Paid by hand"),
        ("per_call", {"decision": "approve"}, "Order 7 is refunded."),
        ("per_call", {"decision": "reject"}, "The tool was not executed"),
    ],
)
def test_a_decision_reaches_the_tool_call(client, operator, graph, fields, result):
    thread_id = paused(client, graph, say("Refund order 7"))
    assert "Your answer was sent" in answer(operator, thread_id, **fields)
    [found] = tool_results(client, thread_id)
    assert result in found
    assert thread_id not in operator.get("inbox/").text


@pytest.mark.parametrize("meanwhile", ["a run for tomorrow", "a message", "a malformed answer"])
def test_a_request_stays_answerable(client, operator, meanwhile):
    thread_id = paused(client, "support", say("Refund order 7"))
    if meanwhile == "a run for tomorrow":
        client.runs.create(thread_id, "support", input=say("Any news?"), after_seconds=86400)
    elif meanwhile == "a message":
        client.threads.update_state(thread_id, say("Please hurry"))
    else:
        with pytest.raises(Exception, match="TypeError"):
            client.runs.wait(thread_id, "support", command={"resume": "yes"})
    assert thread_id in operator.get("inbox/").text
    assert "Open the request" in operator.read(f"threads/thread/{thread_id}/")

    assert "Your answer was sent" in answer(operator, thread_id, decision="approve")

    result = client.runs.join(thread_id, client.runs.list(thread_id)[0]["run_id"])
    assert "Order 7 is refunded." in [message["content"] for message in result["messages"]]
    assert thread_id not in operator.get("inbox/").text


@pytest.mark.parametrize(
    ("graph", "fields", "complaint"),
    [
        ("support", {"decision": "edit", "arguments": "{oops"}, "Not valid"),
        ("support", {"decision": "edit", "arguments": "[1]"}, "must be a JSON object"),
        ("support", {"decision": "edit", "arguments": "{}"}, "order_id: Field required"),
        ("support", {"decision": "respond"}, "Write the answer"),
        ("per_call", {"decision": "edit", "arguments": "{}"}, "not one of the available"),
        ("asks", {"text": "[" * 150 + "]" * 150}, "levels deep"),
    ],
)
def test_a_bad_answer_is_explained_and_starts_nothing(client, operator, graph, fields, complaint):
    thread_id = paused(client, graph, say("Refund order 7"))
    assert complaint in answer(operator, thread_id, expect=400, **fields)
    assert len(client.runs.list(thread_id)) == 1


def test_answers_run_as_the_user_and_are_audited_as_the_staff_member(deployment, operator):
    client = deployment.client(headers={"x-user": "dana"})
    thread_id = paused(client, "asks", say("hi"), context={"tone": "dry"})
    for text in ('"red"', "false"):
        answer(operator, thread_id, text=text)
        values = at_rest(client, thread_id)["values"]
    assert (values["answers"], values["seen"]) == (["red", False], ["dana", "dry"])
    run_id = client.runs.list(thread_id)[0]["run_id"]
    assert "pending Staff olivia" in operator.read("runs/transition/", run_id=run_id)
    assert "olivia answer Thread" in operator.read("console/staffaction/", run_id=run_id)


def test_of_two_answers_at_once_one_wins_and_the_other_is_told(client, staff):
    thread_id = paused(client, "support", say("Refund order 7"))
    people = {name: staff(name) for name in ("olivia", "omar")}
    form = opened(people["olivia"], thread_id)
    with ThreadPoolExecutor(2) as pool:
        pages = pool.map(lambda s: answer(s, thread_id, form, decision="approve"), people.values())
        told = dict(zip(people, pages, strict=True))
    [winner] = [name for name, page in told.items() if "Your answer was sent" in page]
    [loser] = told.keys() - {winner}
    assert f"Not done again: {winner} did this already" in told[loser]
    otherwise = answer(people[loser], thread_id, form, decision="reject")
    assert f"Your answer was not sent. {winner} answered first." in otherwise
    assert tool_results(client, thread_id) == ["Order 7 is refunded."]
    assert len(client.runs.list(thread_id)) == 2


def test_a_late_answer_does_not_go_to_the_next_question(client, operator):
    thread_id = paused(client, "asks", say("hi"))
    form = opened(operator, thread_id)
    client.runs.wait(thread_id, "asks", command={"resume": "blue"})
    assert "The thread has moved on" in answer(operator, thread_id, form, text='"red"')
    assert "<b>Sure?</b>" in operator.read(f"inbox/{thread_id}/")


def test_the_inbox_is_oldest_first_and_a_breakpoint_is_passed_from_its_thread(client, operator):
    first, second = (paused(client, "asks", say("hi")) for _ in range(2))
    halted = paused(client, "support", say("Where is order 7?"), interrupt_before=["tools"])
    inbox = operator.get("inbox/").text
    assert inbox.index(first) < inbox.index(second) and halted not in inbox
    page = operator.get(f"threads/thread/{halted}/").text
    operator.post(f"threads/{halted}/continue/", seen=re.search('"seen" value="(.+?)"', page)[1])
    assert "teapot" in tool_results(client, halted)[0]


def test_a_thread_with_no_run_is_not_answered_as_nobody(client, operator):
    copy_id = client.threads.copy(paused(client, "support", say("Refund order 7")))["thread_id"]
    assert "Its owner must answer" in answer(operator, copy_id, decision="approve")
    assert client.runs.list(copy_id) == []


def test_staff_and_an_a2a_client_see_what_the_other_did(client, http, operator):
    assistant_id = client.assistants.get("support")["assistant_id"]

    def call(method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return http.post(f"/a2a/{assistant_id}", json=body).json()["result"]

    message = {
        "role": "user",
        "messageId": "m",
        "parts": [{"kind": "text", "text": "Refund order 7"}],
    }
    approved, cancelled = (call("message/send", message=message) for _ in range(2))

    answer(operator, approved["contextId"], decision="approve")
    assert tool_results(client, approved["contextId"]) == ["Order 7 is refunded."]
    assert call("tasks/get", id=approved["id"])["status"]["state"] == "completed"

    call("tasks/cancel", id=cancelled["id"])
    refusal = answer(operator, cancelled["contextId"], decision="approve")
    assert "cancelled this task" in refusal


def dismiss(staff, thread_id, form=None):
    seen, _ = form or opened(staff, thread_id)
    return words(staff.post(f"inbox/{thread_id}/dismiss/", seen=seen))


@pytest.mark.parametrize(("graph", "ran"), [("refunds", []), ("single_refunds", ["Enough."])])
def test_a_dismissal_calls_no_tool_and_leaves_no_call_open(client, operator, graph, ran):
    thread_id = paused(client, graph, say("Refund it all"))
    form = opened(operator, thread_id)
    assert "The request is dismissed." in dismiss(operator, thread_id, form)
    results = tool_results(client, thread_id)
    assert len(results) == 6 and [each for each in results if "dismissed" not in each] == ran
    state = client.threads.get_state(thread_id)
    assert (state["next"], state["interrupts"]) == ([], [])
    assert client.threads.get(thread_id)["status"] == "idle"
    assert "olivia dismissed the request first" in answer(operator, thread_id, form, decision="x")
    assert len(client.runs.list(thread_id)) == 1


def test_a_request_whose_graph_is_gone_can_be_dismissed(deployment, client, operator):
    thread_id = paused(client, "asks", say("hi"))
    rename = """UPDATE threads_thread SET config = '{"configurable": {"graph_id": "gone"}}'"""
    deployment.sql(f"{rename} WHERE thread_id = %s", [thread_id])
    assert "can only be dismissed" in operator.read(f"inbox/{thread_id}/")
    assert "its checkpoint is unchanged" in dismiss(operator, thread_id)
    assert thread_id not in operator.get("inbox/").text


def test_only_a_crons_stateless_thread_is_kept_for_its_question(deployment, client, operator):
    kept = "SELECT NOT discarded FROM threads_thread WHERE thread_id = %s"
    forged = {"configurable": {"cron_id": "mine"}}
    run = client.runs.create(None, "asks", input=say("hi"), config=forged)
    eventually(lambda: deployment.sql(kept, [run["thread_id"]]) == [(False,)])

    cron_id = client.crons.create("asks", schedule="* * * * * * *", input=say("hi"))["cron_id"]
    found = {"metadata": {"cron_id": cron_id}, "status": "interrupted"}
    eventually(lambda: len(client.threads.search(**found)) > 3)
    client.crons.delete(cron_id)
    waiting = [each["thread_id"] for each in client.threads.search(**found)]
    answered, dismissed, by_client, adopted = waiting[:4]
    client.runs.wait(adopted, "asks", input=say("Something else"))
    for thread_id in (by_client, adopted):
        client.runs.wait(thread_id, "asks", command={"resume": "red"})
        result = client.runs.wait(thread_id, "asks", command={"resume": "yes"})
        assert result["answers"] == ["red", "yes"]
    assert client.threads.get(adopted)["status"] == "idle"
    answer(operator, answered, text='"red"')
    assert at_rest(client, answered)["status"] == "interrupted"
    answer(operator, answered, text="true")
    dismiss(operator, dismissed)
    for thread_id in (answered, dismissed, by_client):
        eventually(lambda: deployment.sql(kept, [thread_id]) == [(False,)])  # noqa: B023
    for thread in client.threads.search(metadata={"cron_id": cron_id}, limit=1000):
        client.threads.delete(thread["thread_id"])


def test_a_crons_run_that_stops_at_a_breakpoint_says_so(client, operator):
    options = {"schedule": "@yearly", "input": say("hi"), "interrupt_before": ["ask"]}
    cron_id = client.crons.create("asks", **options)["cron_id"]
    operator.post(f"crons/{cron_id}/fire/")
    eventually(lambda: "at a breakpoint" in operator.read(f"crons/cron/{cron_id}/"))
    [thread] = client.threads.search(metadata={"cron_id": cron_id})
    [run] = client.runs.list(thread["thread_id"])
    assert "stopped at a breakpoint" in operator.read(f"runs/run/{run['run_id']}/")
    client.crons.delete(cron_id)
    client.threads.delete(thread["thread_id"])


def test_a_question_that_a_jump_led_to_is_in_the_inbox(client, operator):
    thread_id = paused(client, "asks", say("hi"))
    dismiss(operator, thread_id)
    client.runs.wait(thread_id, "asks", command={"goto": "ask"})
    assert thread_id in operator.get("inbox/", q=thread_id).text
    for text in ('"red"', "true"):
        answer(operator, thread_id, text=text)
        values = at_rest(client, thread_id)["values"]
    assert values["answers"] == ["red", True]


def test_an_edit_is_checked_for_a_single_call_too(client, operator):
    thread_id = paused(client, "single_refunds", say("Refund it all"))
    refusal = answer(operator, thread_id, expect=400, decision="edit", arguments='{"amount": -1}')
    assert "amount: Input should be greater than 0" in refusal and "runtime" not in refusal
    client.threads.delete(thread_id)
