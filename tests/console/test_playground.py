"""The playground's endpoints. tests/browser has the page itself."""

import json
import re
from uuid import uuid4

import pytest

from tests.console.support import at_rest, say, words
from tests.harness import eventually


def begin(staff, assistant, message, **form):
    form |= {"assistant": assistant, "message": message, "turn": uuid4().hex}
    sent = staff.post("playground/send/", **form)
    return sent.json()["url"].removeprefix("/admin/")


def settled(staff, chat):
    eventually(lambda: "data-stream" not in staff.get(f"{chat}conversation/").text)
    return staff.get(f"{chat}conversation/")


def thread_of(chat):
    return chat.split("/")[1]


def answer(staff, chat, text, expect=200):
    form = settled(staff, chat).text
    fields = dict.fromkeys(re.findall(r'name="(\w+-text)"', form), text)
    fields["seen"] = re.search(r'name="seen" value="([^"]+)"', form)[1]
    return fields, staff.post(f"{chat}answer/", expect, **fields)


def test_a_chat_streams_and_is_audited(operator, client, deployment):
    chat = begin(operator, "agent", "Where is order 42?")
    run_id = client.runs.list(thread_of(chat))[0]["run_id"]
    stream = operator.get(f"{chat}runs/{run_id}/").text
    pieces = [json.loads(data) for data in re.findall(r"event: piece\ndata: (.*)", stream)]
    assert [piece["text"] for piece in pieces[:3]] == ["I ", "am ", "a "]
    assert {piece["role"] for piece in pieces} == {"assistant", "tool"}
    assert stream.endswith("event: end\ndata: {}\n\n")
    assert "Done. Order 42 is a teapot" in operator.read(chat)

    audited = "SELECT staff, action FROM console_staffaction WHERE run_id = %s"
    assert deployment.sql(audited, [run_id]) == [("olivia", "playground")]
    client.threads.delete(thread_of(chat))
    assert "no such chat" in operator.read(chat, 404)


def test_any_version_runs_with_an_edited_config_and_its_hidden_secrets(operator, client):
    context = {"tone": "dry", "model": {"api_key": "very-secret", "size": 1}}
    shop = client.assistants.create("agent", context=context)["assistant_id"]
    client.assistants.update(shop, context={"tone": "warm"})
    page = operator.read("playground/", assistant=shop, version=1)
    assert '"tone": "dry"' in page and "very-secret" not in page

    typed = {"configurable": {"model": {"api_key": "(hidden)", "size": 2}, "registry_tools": [{}]}}
    chat = begin(operator, shop, "Hello", version=1, config=json.dumps(typed))
    (run,) = client.runs.list(thread_of(chat))
    assert run["assistant_version"] == 1
    assert run["kwargs"]["context"] == {
        "tone": "dry",
        "model": {"api_key": "very-secret", "size": 2},
    }
    assert "registry_tools" not in run["kwargs"]["config"]["configurable"]
    assert '"size": 2' in operator.read(chat) and "very-secret" not in operator.read(chat)
    assert client.assistants.get(shop)["context"] == {"tone": "warm"}


def test_a_typed_secret_is_hidden_and_still_used(operator, client):
    typed = {"api_key": "typed-secret", "sort_key": "name"}
    chat = begin(operator, "agent", "Hello", context=json.dumps(typed))
    settled(operator, chat)
    page = operator.get(chat).text
    assert "typed-secret" not in page and "&quot;sort_key&quot;: &quot;name" in page
    again = json.dumps(typed | {"api_key": "(hidden)"})
    assert "typed-secret" not in operator.post(f"{chat}send/", message="Hi", context=again).text
    assert [run["kwargs"]["context"] for run in client.runs.list(thread_of(chat))] == [typed] * 2


def test_zero_is_an_input_and_false_a_result(operator):
    chat = begin(operator, "is_odd", "", as_fields="", **{"input-input": "0"})
    settled(operator, chat)
    operator.post(f"{chat}send/", as_fields="", **{"input-input": "3"})
    shown = words(settled(operator, chat))
    assert "input · version 1 0 result false input · version 1 3 result true" in shown


def test_an_interrupt_takes_one_answer(operator):
    chat = begin(operator, "asks", '{"answers": []}', as_json="on")
    assert "Which colour?" in words(settled(operator, chat))
    assert "not valid json" in answer(operator, chat, "{", 422)[1].json()["detail"].lower()
    first, _ = answer(operator, chat, '"red"')
    asked = settled(operator, chat)
    assert "<b>Sure?</b>" in words(asked) and "<b>" not in asked.text
    operator.post(f"{chat}answer/", 409, **first)


def test_a_message_at_a_breakpoint_is_sent_after_a_warning(operator, client):
    chat = begin(operator, "support", "Hello")
    settled(operator, chat)
    given = say("Where is order 7?")
    client.runs.wait(thread_of(chat), "support", input=given, interrupt_before=["tools"])
    warning = operator.post(f"{chat}send/", 409, message="Never mind").json()
    operator.post(f"{chat}send/", message="Never mind", discard=warning["discard"])
    messages = at_rest(client, thread_of(chat))["values"]["messages"]
    assert [each["status"] for each in messages if each["type"] == "tool"] == ["error"]


def test_a_failure_is_shown_and_a_run_can_be_stopped(operator, client):
    failed = settled(operator, begin(operator, "flaky", "Hello"))
    assert "RuntimeError: The supplier is down." in words(failed)

    chat = begin(operator, "support", "Where is order 0?")
    assert "Where is order 0?" in operator.read(chat)
    operator.post(f"{chat}send/", 409, message="Well?")
    operator.post(f"{chat}stop/")
    at_rest(client, thread_of(chat))
    assert "The run was stopped." in operator.read(chat)
    operator.post(f"{chat}stop/", 404, turn="later")


@pytest.mark.parametrize(
    ("wrong", "status", "reason"),
    [
        ({"message": " "}, 422, "message"),
        ({"as_json": "on"}, 422, "message: not valid JSON"),
        ({"config": "{"}, 422, "config: not valid JSON"),
        ({"config": "[]"}, 422, "config"),
        ({"context": "[]"}, 422, "context: Must be an object"),
        ({"config": '{"configurable": 1}'}, 422, "configurable"),
        ({"as_fields": ""}, 409, "input has changed"),
        ({"assistant": "divides", "as_fields": "", "input-number": "1.5"}, 422, "number: Enter a"),
        ({"assistant": "divides", "as_fields": "", "input-extras": "["}, 422, "extras: not valid"),
        ({"assistant": "is_odd", "as_fields": ""}, 422, "input: Fill it in"),
        ({"config": "null"}, 422, "config"),
        ({"config": '{"recursion_limit": 0}'}, 422, "recursion_limit"),
        ({"version": 99}, 404, "no version 99"),
        ({"assistant": "nobody"}, 422, "assistant_id"),
    ],
)
def test_bad_input_starts_nothing(operator, deployment, wrong, status, reason):
    before = deployment.sql("SELECT count(*) FROM playground_chat")
    form = {"assistant": "agent", "message": "Hello", **wrong}
    assert reason in operator.post("playground/send/", status, **form).json()["detail"]
    assert deployment.sql("SELECT count(*) FROM playground_chat") == before


def test_it_needs_its_permission_a_token_and_ones_own_chat(operator, auditor, staff, client, http):
    form = {"assistant": "agent", "message": "Hello"}
    auditor.get("playground/", 403)
    auditor.post("playground/send/", 403, **form)
    assert operator.http.post("playground/send/", data=form).status_code == 403
    assert http.get("/admin/playground/").status_code == 302

    users = client.threads.create(metadata={"playground": "omar"})["thread_id"]
    client.runs.wait(users, "agent", input=say("Hello"))
    for chat in (begin(operator, "agent", "Hello"), f"playground/{users}/"):
        run_id = client.runs.list(thread_of(chat))[0]["run_id"]
        for path in ("", "conversation/", f"runs/{run_id}/"):
            staff("omar").get(chat + path, 404)
        for path in ("send/", "answer/", "stop/"):
            staff("omar").post(chat + path, 404, **form)
