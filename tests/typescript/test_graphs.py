"""What the conformance suite's twin does not reach."""

from uuid import uuid4

import pytest

from tests.console.support import Staff, add_staff, at_rest, paused
from tests.console.test_inbox import answer


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def waiting(client, thread_id):
    return {each["value"]: each["id"] for each in client.threads.get_state(thread_id)["interrupts"]}


def test_messages_look_as_those_of_a_python_graph_do(client):
    def without_ids(graph):
        messages = client.runs.wait(None, graph, input=say("hello"))["messages"]
        return [{**each, "id": bool(each["id"])} for each in messages]

    assert without_ids("echo") == without_ids("python_echo")


def test_a_factory_gets_the_config_for_runs_and_for_reads(client, thread_id):
    assistant_id = client.assistants.create("factory", context={"node": "fancy"})["assistant_id"]

    (entry,) = client.runs.wait(thread_id, assistant_id, input={"log": []})["log"]

    assert entry == {"name": "fancy", "context": {"node": "fancy"}, "user": None}
    assert client.threads.get_history(thread_id)[1]["next"] == ["fancy"]
    assert "fancy" in [node["id"] for node in client.assistants.get_graph(assistant_id)["nodes"]]
    schemas = client.assistants.get_schemas(assistant_id)
    assert schemas["context_schema"]["properties"]["node"]["type"] == "string"
    assert schemas["input_schema"]["properties"]["log"]["type"] == "array"


def test_a_commonjs_builder_is_compiled_and_takes_a_send(client, thread_id):
    client.runs.wait(thread_id, "commonjs", input={"word": "a"})

    command = {"goto": [{"node": "shout", "input": {"word": "b"}}]}

    assert client.runs.wait(thread_id, "commonjs", command=command)["shouts"] == ["A", "B"]


def test_parallel_interrupts_are_answered_by_id_and_each_answer_once(client, thread_id):
    client.runs.wait(thread_id, "questions", input={"log": []})
    first = waiting(client, thread_id)
    assert first.keys() == {"left?", "right?"}

    client.runs.wait(thread_id, "questions", command={"resume": {first["right?"]: [1]}})
    assert waiting(client, thread_id).keys() == {"left?", "sure?"}
    assert client.threads.get_state(thread_id)["next"] == ["left", "right"]
    with pytest.raises(Exception, match="UnknownInterruptError"):
        client.runs.wait(thread_id, "questions", command={"resume": {first["right?"]: "again"}})
    client.runs.wait(thread_id, "questions", command={"resume": {first["left?"]: False}})
    assert waiting(client, thread_id).keys() == {"sure?"}
    assert client.threads.get_state(thread_id)["next"] == ["right"]
    client.runs.wait(thread_id, "questions", command={"resume": {}})
    assert waiting(client, thread_id).keys() == {"sure?"}

    result = client.runs.wait(thread_id, "questions", command={"resume": "yes"})

    assert result == {"log": [["left", False], ["right", [1], "yes"], "both"]}


def test_a_question_in_a_called_subgraph_outlives_a_bad_answer(client, thread_id):
    client.runs.wait(thread_id, "caller", input={"given": "x"})
    with pytest.raises(Exception, match="RangeError: not a number"):
        client.runs.wait(thread_id, "caller", command={"resume": "bad"})

    assert client.runs.wait(thread_id, "caller", command={"resume": 5})["log"] == [5, "x"]


def test_javascripts_own_types_come_back_from_a_checkpoint(client, thread_id):
    client.runs.wait(thread_id, "values", input={"seen": []})
    copy_id = client.threads.copy(thread_id)["thread_id"]

    seen = client.runs.wait(copy_id, "values")["seen"]

    assert seen == [True, [0, 255], "g", str(10**30 + 1), True, "line\u2028break", "prompt", 7]


def test_the_functional_api_and_delta_channels(client, thread_id):
    client.runs.wait(thread_id, "functional", input={"number": 4})
    result = client.runs.wait(thread_id, "functional", command={"resume": "yes"})
    assert result == {"doubled": 8, "answer": "yes"}

    other_id = client.threads.create()["thread_id"]
    for text in "abc":
        client.runs.wait(other_id, "delta", input=say(text))
    messages = client.threads.get_state(other_id)["values"]["messages"]
    assert [each["content"] for each in messages] == ["a", "1", "b", "3", "c", "5"]


def test_the_store_searches_by_meaning_with_a_typescript_embedding(client):
    user = uuid4().hex

    log = client.runs.wait(None, "memory", input={"given": {"user": user}})["log"]

    assert log == [
        "pet",
        pytest.approx(1),
        True,
        "job",
        None,
        "limit and offset cannot be negative",
    ]
    assert client.store.get_item([user, "facts"], "pet")["value"] == {"text": "has a cat"}


def test_a_client_with_no_url_calls_this_server(client):
    assert client.runs.wait(None, "delegate", input={"given": {"text": "hi"}})["log"] == [
        "echo: hi"
    ]


def test_a_pushed_component_is_streamed_and_stored(client, thread_id):
    parts = client.runs.stream(thread_id, "card", input={"city": "Oslo"}, stream_mode="custom")

    (pushed,) = [part.data for part in parts if part.event == "custom"]

    assert (pushed["type"], pushed["name"], pushed["props"]) == ("ui", "weather", {"city": "Oslo"})
    assert client.threads.get_state(thread_id)["values"]["ui"] == [pushed]


def test_a_conversation_takes_as_much_room_as_in_python(client, http):
    texts = [uuid4().hex * 30 for _ in range(15)]

    def channel_bytes(graph):
        thread_id = client.threads.create()["thread_id"]
        for text in texts:
            client.runs.wait(thread_id, graph, input=say(text))
        return http.get(f"/threads/{thread_id}/storage").json()["total_bytes"]

    assert channel_bytes("echo") < 1.2 * channel_bytes("python_echo")


def test_mcp_a2a_and_invocations_need_nothing_of_their_own(http):
    def rpc(path, method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        accept = {"accept": "application/json, text/event-stream"}
        return http.post(path, json=body, headers=accept).text

    assert "echo: one" in rpc("/mcp", "tools/call", name="echo", arguments=say("one"))
    message = {"role": "user", "messageId": "m", "parts": [{"kind": "text", "text": "two"}]}
    assert "echo: two" in rpc("/a2a/echo", "message/send", message=message)
    assert (
        "echo: three" in http.post("/assistants/echo/invocations", json={"message": "three"}).text
    )


# An agent on a provider's real client


@pytest.mark.parametrize("mode", ["updates", "messages", "messages-tuple", "events"])
def test_an_agents_turn_is_stored_whole_with_its_steps_and_cost(client, http, thread_id, mode):
    parts = list(
        client.runs.stream(thread_id, "agent", input=say("weather Oslo"), stream_mode=mode)
    )

    assert "error" not in [part.event for part in parts]
    _, call, result, reply = client.threads.get_state(thread_id)["values"]["messages"]
    assert (call["type"], call["tool_calls"][0]["args"]) == ("ai", {"city": "Oslo"})
    assert (result["type"], result["tool_call_id"]) == ("tool", call["tool_calls"][0]["id"])
    assert (reply["type"], reply["content"]) == ("ai", "Forecast: rain in Oslo")
    run = f"/threads/{thread_id}/runs/{parts[0].data['run_id']}"
    steps = http.get(f"{run}/steps").json()
    assert [(each["kind"], each["name"], each["status"]) for each in steps] == [
        (kind, name, "success")
        for node, kind_inside, inside in [
            ("model_request", "model", "gpt-4o-mini"),
            ("tools", "tool", "forecast"),
            ("model_request", "model", "gpt-4o-mini"),
        ]
        for kind, name in [("node", node), (kind_inside, inside)]
    ]
    assert steps[3]["tool_call_id"] == result["tool_call_id"]
    usage = http.get(f"{run}/usage").json()
    assert (usage["input_tokens"], usage["output_tokens"]) == (22, 14)
    assert usage["cost_usd"] > 0


@pytest.mark.filterwarnings("ignore:`client.threads.stream..` is deprecated")
def test_the_event_protocol_has_an_agents_text_and_tool_calls(client):
    with client.threads.stream(assistant_id="agent") as thread:
        thread.run.start(input=say("weather Oslo"))
        assert [call.name for call in thread.tool_calls] == ["forecast"]
        assert thread.output["messages"][-1]["type"] == "ai"


@pytest.fixture(scope="module")
def operator(deployment):
    add_staff(deployment, "olga", None)
    return Staff(deployment, "olga")


@pytest.mark.parametrize("graph", ["batched", "per_call"])
def test_staff_edit_a_tool_call_in_the_inbox_as_its_schema_allows(client, operator, graph):
    thread_id = paused(client, graph, say("weather Oslo"))
    edit = {"decision": "edit", "arguments": '{"city": 3}'}
    assert "city: Invalid input: expected string" in answer(operator, thread_id, expect=400, **edit)

    answer(operator, thread_id, decision="edit", arguments='{"city": "Rome"}')

    assert "rain in Rome" in at_rest(client, thread_id)["values"]["messages"][-1]["content"]
    assert "rain in Rome" in operator.read(f"threads/thread/{thread_id}/")


def test_an_invocation_approves_a_tool_call(http):
    path = f"/assistants/batched/invocations?agent_session_id={uuid4()}"
    request = http.post(path, json={"message": "weather Oslo"}).json()["output"][-1]
    approval = {"type": "mcp_approval_response", "approval_request_id": request["id"]}

    assert "rain in Oslo" in http.post(path, json={"message": [approval | {"approve": True}]}).text


def test_a_stopped_answer_is_kept(client, thread_id):
    keep = {"configurable": {"keep_stopped_answer": True}}
    parts = client.runs.stream(
        thread_id, "agent", input=say("one two three ~"), stream_mode="messages-tuple", config=keep
    )
    run_id = next(parts).data["run_id"]
    next(part for part in parts if part.event == "messages" and part.data[0]["content"])

    client.runs.cancel(thread_id, run_id, wait=True)

    kept = client.threads.get_state(thread_id)["values"]["messages"][-1]
    assert kept["response_metadata"] == {"stopped": True}
    assert kept["content"] and "You said: one two three".startswith(kept["content"])
    assert client.runs.wait(thread_id, "agent", input=say("on"))["messages"][-1]["type"] == "ai"


def test_a_run_ends_at_its_token_limit_and_can_be_continued(client, thread_id):
    with pytest.raises(Exception, match="RunLimitReached: The run has used 36 tokens"):
        client.runs.wait(thread_id, "chatty", input={"log": []})

    assert client.threads.get_state(thread_id)["values"]["log"] == ["You said: 0", "You said: 1"]
    assert client.runs.wait(thread_id, "chatty")["log"][2:] == ["You said: 2"]
