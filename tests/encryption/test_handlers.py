"""`encryption.path`, through the SDK, with a key for each tenant."""

import json
import re
from base64 import b64encode
from uuid import uuid4

import httpx
import pytest
from cryptography.fernet import Fernet
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.store.sqlite import SqliteStore
from langgraph.types import interrupt

from tests.encryption.conftest import saying
from tests.harness import eventually

SECRET = "zanzibar"


def refusal(call, *args, **kwargs):
    with pytest.raises(httpx.HTTPStatusError) as raised:
        call(*args, **kwargs)
    return raised.value.response.status_code, raised.value.response.json()["detail"]


def fire_crons(server):
    server.sql("UPDATE crons_cron SET next_run_date = now() WHERE enabled")


def test_a_dump_holds_no_secret_and_the_api_gives_all_back(server, receiver):
    name, client = server.tenant()
    labels = {"email": SECRET, "topic": "tides", "details": {"phone": SECRET}}
    assistant = client.assistants.create("chat", context={"prompt": SECRET}, metadata=labels)
    assistant = client.assistants.update(assistant["assistant_id"], metadata={"more": SECRET})
    thread_id = client.threads.create(metadata=labels)["thread_id"]
    on = thread_id, assistant["assistant_id"]
    options = {"metadata": {"note": SECRET}, "config": {"configurable": {"hint": SECRET}}}

    long = f"remember {f'{SECRET} ' * 20_000}"
    streamed = list(
        client.runs.stream(
            *on, input=saying(long), stream_resumable=True, feedback_keys=["liked"], **options
        )
    )
    assert streamed[-1].data["messages"][-1]["content"] == long
    liked = next(part.data["liked"] for part in streamed if part.event == "feedback")
    server.http().post(liked, json={"comment": SECRET}).raise_for_status()
    asked = client.runs.wait(*on, input=saying(f"ask {SECRET}"))
    assert asked["__interrupt__"][0]["value"] == f"ask {SECRET}"
    client.runs.wait(*on, command={"resume": SECRET})
    client.threads.update_state(thread_id, saying(f"edited {SECRET}"))
    fork = client.threads.get_history(thread_id, limit=3)[-1]["checkpoint"]
    client.threads.update_state(thread_id, saying(f"forked {SECRET}"), checkpoint=fork)
    receiver.statuses.append(400)
    receiver.say(SECRET)
    failing = {"input": saying(f"fail {SECRET}"), "webhook": receiver.url, **options}
    failed = client.runs.wait(*on, raise_error=False, **failing)
    assert failed["__error__"]["message"] == f"fail {SECRET}"
    body = receiver.next().body
    assert body["error"] == failed["__error__"] and body["metadata"]["note"] == SECRET
    eventually(lambda: server.sql("SELECT 1 FROM webhooks_attempt WHERE reply IS NOT NULL"))
    copy = client.threads.copy(thread_id) or client.threads.search(limit=1)[0]
    client.runs.wait(copy["thread_id"], "chat", input=saying(f"copied {SECRET}"))
    cron = client.crons.create(
        "chat", schedule="0 0 1 1 *", input=saying(SECRET), metadata={"email": SECRET}
    )
    fire_crons(server)
    of_cron = "SELECT 1 FROM runs_run WHERE status = 'success' AND metadata->>'cron_id' = %s"
    eventually(lambda: server.sql(of_cron, [cron["cron_id"]]))
    for index in ("threadpassage", "itempassage"):
        eventually(lambda index=index: server.sql(f"SELECT 1 FROM console_search_{index} LIMIT 1"))

    assert server.places_with(SECRET) == set()
    assert {"threads_thread", "runs_run", "console_search_threadpassage"} <= server.places_with(
        "tides"
    )
    assert server.sql("SELECT context FROM encryption_datakey") == [(f'{{"tenant":"{name}"}}',)]

    assert client.assistants.get(on[1])["context"] == {"prompt": SECRET}
    assert client.assistants.get_versions(on[1])[-1]["metadata"] == labels | {"owner": name}
    assert labels.items() <= client.threads.get(thread_id)["metadata"].items()
    assert client.runs.list(thread_id)[0]["kwargs"]["config"]["configurable"]["hint"] == SECRET
    assert client.threads.get_state(thread_id)["metadata"]["note"] == SECRET
    assert client.crons.search()[0]["metadata"]["email"] == SECRET
    assert [item["value"] for item in client.store.search_items([name])["items"]] == [
        {"said": long}
    ] * 2
    assert len(client.threads.search(metadata={"topic": "tides"})) == 2
    assert client.threads.get_history(thread_id, metadata={"topic": "tides", "source": "input"})
    for search, arguments in [
        (client.threads.search, {"metadata": {"details": {"phone": SECRET}}}),
        (client.threads.search, {"values": {"messages": []}}),
        (client.assistants.search, {"metadata": {"email": SECRET}}),
        (client.assistants.get_versions, {"assistant_id": on[1], "metadata": {"email": SECRET}}),
        (client.threads.get_history, {"thread_id": thread_id, "metadata": {"note": SECRET}}),
        (lambda **given: client.store.search_items([name], **given), {"filter": {"said": "a"}}),
    ]:
        status, detail = refusal(search, **arguments)
        assert status == 422 and "Cannot be searched" in detail


def test_a_lost_key_hides_one_tenant_and_fails_only_its_work(server, receiver):
    (lost, gone), (_, other), (root, _) = server.tenant(), server.tenant(), server.tenant()
    (server.keys / root).rename(server.keys / "root")
    staff = server.client(headers={"authorization": "root"})
    theirs, ours = (each.threads.create(metadata={"email": SECRET}) for each in (gone, other))
    for client, thread in ((gone, theirs), (other, ours)):
        client.runs.wait(thread["thread_id"], "chat", input=saying(f"the same {SECRET}"))
    # What another tenant adds to a thread, or copies from it, stays under the thread's key.
    staff.runs.wait(ours["thread_id"], "chat", input=saying("from root"))
    staff.threads.update(ours["thread_id"], metadata={"seen": "by root"})
    copy = server.http(headers={"authorization": "root"}).post(
        f"/threads/{theirs['thread_id']}/copy"
    )
    (server.keys / "root").unlink()
    assert len(other.threads.get_state(ours["thread_id"])["values"]["messages"]) == 4
    assert other.threads.get(ours["thread_id"])["metadata"]["seen"] == "by root"
    assert gone.threads.get(copy.json()["thread_id"])["values"]["messages"]

    crons = [
        each.crons.create("chat", schedule="0 0 1 1 *", input=saying("hi"))
        for each in (gone, other)
    ]
    assistant_id = gone.assistants.create("chat", metadata={"email": SECRET})["assistant_id"]
    on = theirs["thread_id"], "chat"
    waiting = gone.runs.create(*on, input=saying(SECRET), webhook=receiver.url, after_seconds=3600)
    cut = gone.runs.create(None, "chat", input=saying(f"revoke {SECRET}"))
    status = "SELECT status FROM runs_run WHERE run_id = %s AND ended_at IS NOT NULL"
    assert eventually(lambda: server.sql(status, [cut["run_id"]])) == [("error",)]
    server.sql("UPDATE runs_run SET due_at = now() WHERE run_id = %s", [waiting["run_id"]])
    server.sql("UPDATE threads_thread SET ready_at = now() WHERE thread_id = %s", on[:1])
    while (body := receiver.next().body)["run_id"] != waiting["run_id"]:
        pass
    assert (body["status"], body["error"]["error"]) == ("error", "EncryptionError")
    fire_crons(server)
    fired = "SELECT last_error FROM crons_cron WHERE cron_id = %s AND last_fired_at IS NOT NULL"
    errors = [eventually(lambda c=c: server.sql(fired, [c["cron_id"]]))[0][0] for c in crons]
    assert "raised FileNotFoundError" in errors[0] and errors[1] is None

    status, detail = refusal(gone.threads.get, on[0])
    assert status == 503 and "decrypt.json handler" in detail
    assert refusal(gone.threads.create, metadata={"email": SECRET})[0] == 503
    assert refusal(gone.store.put_item, [lost], "k", {"said": SECRET})[0] == 503
    assert other.runs.wait(ours["thread_id"], "chat", input=saying("on"))["messages"]
    assert server.places_with(SECRET) == set()

    password = {"DJANGO_SUPERUSER_PASSWORD": "a long password"}
    server.manage("createsuperuser", "--noinput", "--username=ops", "--email=", env=password)
    admin = server.http(follow_redirects=True)
    token = re.search(r'csrfmiddlewaretoken" value="(\w+)', admin.get("/admin/login/").text)[1]
    form = {"username": "ops", "password": "a long password", "csrfmiddlewaretoken": token}
    admin.post("/admin/login/?next=/admin/", data=form).raise_for_status()
    for page in ("", "threads/thread/", "runs/run/", "crons/cron/", "store/storeitem/"):
        admin.get(f"/admin/{page}").raise_for_status()
    assert f"the same {SECRET}" in admin.get(f"/admin/threads/thread/{ours['thread_id']}/").text
    assert SECRET not in admin.get(f"/admin/threads/thread/{on[0]}/").text

    gone.crons.delete(crons[0]["cron_id"])
    assert refusal(gone.crons.delete, crons[0]["cron_id"])[0] == 404
    gone.assistants.delete(assistant_id)
    assert refusal(gone.assistants.get, assistant_id)[0] == 404
    gone.threads.delete(on[0])
    assert not server.sql("SELECT 1 FROM threads_thread WHERE thread_id = %s", on[:1])
    server.manage("erase-user", lost, "--noinput")
    assert server.places_with(lost) == {"encryption_datakey"}


def test_what_cannot_be_stored_safely_is_refused(server):
    name, client = server.tenant()
    status, detail = refusal(client.threads.create, metadata={"fold": SECRET})
    assert status == 503 and "the keys that it was given" in detail
    by_team = server.client(headers={"authorization": f"{name}/by-team"})
    assert "metadata.team would be encrypted" in refusal(by_team.threads.create)[1]
    assert refusal(client.threads.create, metadata={"__agentserver_encryption__": {}})[0] == 422
    for header in ("not base64!", b64encode(b"[1]").decode()):
        status, detail = refusal(client.threads.create, headers={"X-Encryption-Context": header})
        assert status == 422 and "X-Encryption-Context" in detail
    assert client.threads.count() == 0

    sent = b64encode(json.dumps({"region": "eu", "tenant": "another"}).encode()).decode()
    client.runs.wait(None, "chat", input=saying("hi"), headers={"X-Encryption-Context": sent})
    context = f'{{"region":"eu","tenant":"{name}"}}'
    assert server.sql("SELECT 1 FROM encryption_datakey WHERE context = %s", [context])

    (server.keys / name).write_text("hang")
    assert "gave no answer in 2 s" in refusal(client.threads.create, metadata={"a": SECRET})[1]
    (server.keys / name).unlink()


def test_a_tenants_key_can_be_rotated(server):
    name, client = server.tenant()
    thread_id = client.threads.create(metadata={"email": SECRET})["thread_id"]
    client.runs.wait(thread_id, "chat", input=saying(SECRET))
    file, new = server.keys / name, Fernet.generate_key().decode()
    file.write_text(f"{new} {file.read_text()}")
    other, its_client = server.tenant()
    its_client.runs.wait(None, "chat", input=saying("hi"))
    (server.keys / other).unlink()
    done = server.manage("reencrypt", check=False)
    assert "threads_thread.metadata: 1 rewritten" in done.stdout
    assert done.returncode == 1 and f'the key of {{"tenant":"{other}"}}' in done.stderr
    file.write_text(new)
    assert client.threads.get(thread_id)["metadata"]["email"] == SECRET
    assert client.threads.get_history(thread_id)[0]["values"]["messages"][0]["content"] == SECRET


def test_an_import_stores_and_indexes_nothing_in_clear(server, tmp_path):
    (name, client), thread_id, word = server.tenant(), str(uuid4()), "ouagadougou"
    graph = StateGraph(MessagesState).add_node("reply", lambda _: {"messages": interrupt(word)})
    config = {"configurable": {"thread_id": thread_id, "owner": name, "city": word}}
    with SqliteSaver.from_conn_string(str(path := tmp_path / "old.db")) as saver:
        graph.set_entry_point("reply").compile(saver).invoke(saying(f"ask {word}"), config)
    with SqliteStore.from_conn_string(str(path)) as store:
        store.setup()
        store.put((name,), "home", {"city": word})

    server.manage(
        "import", path, env={"AGENTSERVER_ENCRYPTION_CONTEXT": json.dumps({"tenant": name})}
    )

    assert server.places_with(word) == set()
    assert client.store.get_item([name], "home")["value"] == {"city": word}
    done = client.runs.wait(thread_id, "chat", command={"resume": "yes"})
    assert [each["content"] for each in done["messages"]] == [f"ask {word}", "yes"]
