import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from a2a.client import ClientConfig, create_client, minimal_agent_card
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskState,
)
from a2a.utils.errors import UnsupportedOperationError

from tests.harness import eventually


def message(*parts, **ids):
    parts = [{"kind": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return {"role": "user", "messageId": "the same each time", "parts": parts, **ids}


@pytest.fixture
def rpc(http):
    def call(method, agent="chat", headers=None, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        response = http.post(f"/a2a/{agent}", json=body, headers=headers)
        assert response.status_code == 200
        if "event-stream" not in response.headers["content-type"]:
            return response.json()
        lines = [line for line in response.text.splitlines() if line.startswith("data:")]
        return [json.loads(line[5:])["result"] for line in lines]

    return call


@pytest.fixture
def send(rpc):
    def call(*parts, agent="chat", configuration=None, **ids):
        sent = message(*parts, **ids)
        reply = rpc("message/send", agent, message=sent, configuration=configuration)
        return reply.get("result") or reply["error"]

    return call


def state(task):
    return task["status"]["state"]


def answer(task):
    return task["artifacts"][0]["parts"][0]["text"]


def saying(text, **ids):
    sent = Message(message_id=str(uuid4()), role=Role.ROLE_USER, parts=[Part(text=text)], **ids)
    return SendMessageRequest(message=sent)


@pytest.mark.parametrize("version", ["1.0", "0.3"])
def test_the_official_client_sends_streams_resumes_gets_and_cancels(url, version):
    async def connect(streaming):
        agent = url  # Found through the root card, which DEFAULT_A2A_ASSISTANT_ID names.
        if version == "0.3":
            agent = minimal_agent_card(f"{url}/a2a/chat", ["JSONRPC"])
            agent.supported_interfaces[0].protocol_version = version
            agent.capabilities.streaming = True
        return await create_client(agent, ClientConfig(streaming=streaming))

    async def use():
        async with await connect(False) as plain, await connect(True) as streaming:
            [asked] = [event.task async for event in plain.send_message(saying("ask"))]
            assert asked.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
            assert asked.status.message.parts[0].text == "what?"

            reply = saying("yes", task_id=asked.id, context_id=asked.context_id)
            *_, artifact, last = [event async for event in streaming.send_message(reply)]
            assert artifact.artifact_update.artifact.parts[0].text == "echo: yes"
            assert last.status_update.status.state == TaskState.TASK_STATE_COMPLETED
            done = await plain.get_task(GetTaskRequest(id=asked.id))
            assert [turn.role for turn in done.history] == [Role.ROLE_USER, Role.ROLE_AGENT]

            [asked] = [event.task async for event in plain.send_message(saying("ask"))]
            canceled = await plain.cancel_task(CancelTaskRequest(id=asked.id))
            assert canceled.status.state == TaskState.TASK_STATE_CANCELED

    asyncio.run(use())


def test_tokens_are_appended_and_then_replaced_by_the_whole(rpc):
    events = rpc("message/stream", message=message("a b"))
    *tokens, whole = [event for event in events if event["kind"] == "artifact-update"]
    assert "".join(token["artifact"]["parts"][0]["text"] for token in tokens) == "echo: a b"
    assert [token["append"] for token in tokens] == [False, True, True, True, True]
    assert (whole["append"], whole["lastChunk"]) == (False, True)
    again = rpc("tasks/resubscribe", id=events[0]["id"])
    assert again[-2:] == events[-2:]


def test_a_task_that_is_not_waited_for_can_be_polled_and_cancelled(client, rpc, send):
    task = send("sleep", configuration={"blocking": False})
    assert state(task) == "submitted"
    eventually(lambda: state(rpc("tasks/get", id=task["id"])["result"]) == "working")
    assert send("more", taskId=task["id"])["code"] == -32004
    assert state(rpc("tasks/cancel", id=task["id"])["result"]) == "canceled"
    assert client.runs.get(task["contextId"], task["id"])["status"] == "interrupted"


def test_a_reused_message_id_overwrites_nothing_and_history_can_be_cut(rpc, send):
    second = send("two", contextId=send("one")["contextId"])
    assert [turn["messageId"] for turn in second["history"][::2]] == ["the same each time"] * 2
    for length, kept in [(0, 0), (1, 1), (9, 4)]:
        task = rpc("tasks/get", id=second["id"], historyLength=length)["result"]
        assert task["history"] == second["history"][4 - kept :]


def test_an_idempotency_key_makes_a_retry_the_same_task(rpc):
    key = {"Idempotency-Key": str(uuid4())}
    first, again = [rpc("message/send", headers=key, message=message("hi")) for _ in range(2)]
    assert first == again


def test_data_parts_set_state_and_file_parts_become_content_blocks(client, send):
    file = {"kind": "file", "file": {"bytes": "aGk=", "mimeType": "image/png"}}
    task = send("hi", {"kind": "data", "data": {"mood": "glad"}}, file)
    assert answer(task) == "glad: hi"
    content = client.threads.get(task["contextId"])["values"]["messages"][0]["content"]
    assert content[1] == {"type": "image", "mime_type": "image/png", "base64": "aGk="}


def test_an_interrupt_is_answered_once_however_many_try(client, send):
    task = send("ask")
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda text: send(text, taskId=task["id"]), "abcd"))
    assert sorted(reply.get("code", 0) for reply in replies) == [-32004, -32004, -32004, 0]
    assert len(client.runs.list(task["contextId"])) == 2


def test_several_interrupts_are_answered_by_id(send):
    task = send("go", agent="pair")
    assert send("yes", agent="pair", taskId=task["id"])["code"] == -32602
    for part in task["artifacts"][0]["parts"]:
        assert state(task) == "input-required"
        by_id = {"kind": "data", "data": {part["data"]["id"]: "yes"}}
        task = send(by_id, agent="pair", taskId=task["id"])
    assert (state(task), len(task["history"])) == ("completed", 3)


def test_any_message_continues_from_a_breakpoint(send):
    task = send("hi", agent="paused")
    assert state(task) == "input-required"
    assert answer(send("go on", agent="paused", taskId=task["id"])) == "echo: hi"


def test_a_new_task_in_the_context_ends_the_one_that_waited(rpc, send):
    task = send("ask")
    assert answer(send("never mind", contextId=task["contextId"])) == "echo: never mind"
    assert state(rpc("tasks/get", id=task["id"])["result"]) == "canceled"
    assert send("yes", taskId=task["id"])["code"] == -32004


def test_a_task_belongs_to_its_agent_and_its_context(rpc, send):
    task = send("ask")
    assert rpc("tasks/get", "pair", id=task["id"])["error"]["code"] == -32001
    assert send("yes", taskId=task["id"], contextId=str(uuid4()))["code"] == -32602


def test_bad_input_is_a_json_rpc_error_and_starts_nothing(deployment, http, rpc, send):
    before = deployment.sql("SELECT count(*) FROM runs_run")
    for error, code in [
        (http.post("/a2a/chat", content=b"{").json()["error"], -32700),
        (http.post("/a2a/chat", json={"jsonrpc": "2.0", "method": "x"}).json()["error"], -32600),
        (send(), -32602),
        (send({"kind": "text", "text": 5}), -32602),
        (send("hi", role="agent"), -32602),
        (send("hi", contextId="nonsense"), -32602),
        (send("hi", agent="nobody"), -32602),
        (send("hi", taskId="nonsense"), -32001),
        (send("hi", configuration={"pushNotificationConfig": {}}), -32003),
        (rpc("SendStreamingMessage", message=[])["error"], -32602),
        (rpc("ListTasks", pageToken="nonsense é")["error"], -32602),
        (rpc("ListTasks", pageSize=101)["error"], -32602),
        (rpc("ListTasks", status="TASK_STATE_ASLEEP")["error"], -32602),
    ]:
        assert (error["code"], bool(error["message"])) == (code, True)
    assert deployment.sql("SELECT count(*) FROM runs_run") == before


def test_tasks_are_listed_once_each_by_state_and_in_pages(client, url, rpc, send):
    agent = client.assistants.create("chat")["assistant_id"]
    resumed = send("yes", agent=agent, taskId=send("ask", agent=agent)["id"])
    dropped = send("ask", agent=agent)
    waiting = send("ask", agent=agent, contextId=dropped["contextId"])
    working = send("sleep", agent=agent, configuration={"blocking": False})
    eventually(lambda: state(rpc("tasks/get", agent, id=working["id"])["result"]) == "working")

    async def listed(**filters):
        async with await create_client(f"{url}/a2a/{agent}") as official:
            return await official.list_tasks(ListTasksRequest(**filters))

    for task, wanted in [
        (resumed, TaskState.TASK_STATE_COMPLETED),
        (dropped, TaskState.TASK_STATE_CANCELED),
        (waiting, TaskState.TASK_STATE_INPUT_REQUIRED),
        (working, TaskState.TASK_STATE_WORKING),
    ]:
        page = asyncio.run(listed(status=wanted))
        assert ([each.id for each in page.tasks], page.total_size) == ([task["id"]], 1)
    first = asyncio.run(listed(page_size=3))
    rest = asyncio.run(listed(page_size=3, page_token=first.next_page_token))
    assert (len(first.tasks), first.total_size, first.tasks[0].id) == (3, 4, working["id"])
    assert ([each.id for each in rest.tasks], rest.next_page_token) == ([resumed["id"]], "")
    assert not rest.tasks[0].artifacts

    page = rpc("ListTasks", agent, contextId=resumed["contextId"], includeArtifacts=True)["result"]
    assert [answer(task) for task in page["tasks"]] == ["echo: yes"]
    since = first.tasks[0].status.timestamp.ToJsonString()
    assert rpc("ListTasks", agent, statusTimestampAfter=since)["result"]["totalSize"] == 1
    rpc("tasks/cancel", agent, id=working["id"])


def test_a_subscription_starts_with_the_current_state_and_needs_a_live_task(url, send):
    async def follow(task):
        async with await create_client(url) as official:
            return [
                each async for each in official.subscribe(SubscribeToTaskRequest(id=task["id"]))
            ]

    first, *_ = asyncio.run(follow(send("ask")))
    assert first.task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    with pytest.raises(UnsupportedOperationError):
        asyncio.run(follow(send("hi")))


@pytest.mark.parametrize(
    ("version", "method", "code"),
    [
        ("1.0", "GetTask", -32001),
        ("1.0.2", "GetTask", -32001),
        ("0.3", "tasks/get", -32001),
        ("2.0", "GetTask", -32009),
        ("0.3", "GetTask", -32009),
        ("1.0", "tasks/get", -32009),
    ],
)
def test_the_version_is_read_from_the_header_or_the_query(rpc, version, method, code):
    assert rpc(method, headers={"A2A-Version": version}, id="none")["error"]["code"] == code
    assert rpc(method, f"chat?A2A-Version={version}", id="none")["error"]["code"] == code


def test_an_empty_id_is_one_that_is_not_given(send):
    task = send("ask", contextId="", taskId="")
    assert answer(send("yes", contextId="", taskId=task["id"])) == "echo: yes"


def test_the_card_of_an_open_server_asks_for_no_credentials(http):
    assert "securitySchemes" not in http.get("/.well-known/agent-card.json").json()
