"""With handlers on, what is written by the import, staff, a socket and the sweeps."""

import json
from uuid import uuid4

import pytest
from cryptography.fernet import Fernet
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.postgres import PostgresStore
from websockets.sync.client import connect

from tests.console.support import Staff, add_staff, at_rest
from tests.console.test_playground import answer, begin, settled
from tests.encryption.conftest import CONFIG, Encrypted, saying
from tests.importing.app.graphs import nested
from tests.importing.support import assert_same_history, mapped, run

SECRET = "zanzibar"
OWNERS_OF_INHERITED = """
    SELECT context FROM checkpoints_checkpoint, encryption_datakey key
    WHERE thread_id = %s AND key.id = encode(substring(inherited FROM 2 FOR 5), 'hex')
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    written = json.loads(CONFIG.read_text().replace('"./', f'"{CONFIG.parent}/'))
    written["graphs"] = {"nested": "tests.importing.app.graphs:nested"}
    deployment = Encrypted()
    deployment.config = tmp_path_factory.mktemp("app") / "langgraph.json"
    deployment.config.write_text(json.dumps(written))
    deployment.env["AGENTSERVER_ENCRYPTION_CONTEXT"] = '{"tenant": "shared"}'
    for name in "shared", "root":
        (deployment.keys / name).write_bytes(Fernet.generate_key())
    with deployment:
        add_staff(deployment, "admin", None)
        for each in deployment.start_api(wait=False), deployment.start_worker(wait=False):
            each.wait_until_ready()
        yield deployment


def test_an_import_is_encrypted_and_catches_up_under_its_tenants_key(server, source_uri):
    name, client = server.tenant()
    with PostgresSaver.from_conn_string(source_uri) as saver:
        saver.setup()
        (store := PostgresStore(saver.conn)).setup()
        store.put((name,), "note", {"said": SECRET})
        run(nested, saver, "chat", saying(SECRET), user_id=name, hint=SECRET)
        assert "the states of 1 of 1 threads" in server.manage("import", source_uri).stdout
        assert server.places_with(SECRET) == set()
        sources = "--context-from=tenant=owner", "--context-from=tenant=namespace.0"
        server.manage("reencrypt", *sources)
        run(nested, saver, "chat", saying(f"pay {SECRET}"), user_id=name, hint=SECRET)
        assert "Threads: 1 caught up" in server.manage("import", source_uri).stdout

        (server.keys / "shared").rename(server.keys / "away")
        try:
            assert_same_history(nested, saver, "chat", client, mapped("chat"))
            assert client.runs.list(mapped("chat"))
            assert client.store.get_item([name], "note")["value"] == {"said": SECRET}
            done = client.runs.wait(mapped("chat"), "nested", command={"resume": "yes"})
        finally:
            (server.keys / "away").rename(server.keys / "shared")
    assert done["messages"][-1]["content"] == f"pay {SECRET}: ['yes'] for {name}"
    assert server.places_with(SECRET) == set()


def test_a_chat_in_the_playground_is_encrypted(server):
    staff = Staff(server, "admin")
    chat = begin(staff, "nested", f"pay {SECRET}", context=json.dumps({"hint": SECRET}))
    answer(staff, chat, f'"to {SECRET}"')
    assert f"to {SECRET}" in settled(staff, chat).text
    assert server.places_with(SECRET) == set()


def test_a_run_from_a_socket_is_under_its_callers_key(server):
    (name, client), thread_id = server.tenant(), str(uuid4())
    url = f"{server.url.replace('http', 'ws')}/threads/{thread_id}/stream/events"
    commands = {
        "subscription.subscribe": {"channels": ["values"]},
        "run.start": {"assistant_id": "nested", "input": saying(SECRET)},
    }
    with connect(url, additional_headers={"authorization": name}, open_timeout=60) as socket:
        for number, (method, params) in enumerate(commands.items()):
            socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while SECRET not in (heard := socket.recv(timeout=60)):
            assert json.loads(heard)["type"] != "error", heard
    assert at_rest(client, thread_id)["status"] == "idle"
    assert server.places_with(SECRET) == set()
    stored = "SELECT metadata #>> '{__agentserver_encryption__,context,tenant}' FROM threads_thread"
    assert server.sql(f"{stored} WHERE thread_id = %s", [thread_id]) == [(name,)]


def test_what_a_pruned_thread_keeps_stays_under_its_key(server):
    name, client = server.tenant()
    pruned, swept = (
        client.threads.create(ttl={"ttl": 600, "strategy": "keep_latest"})["thread_id"]
        for _ in range(2)
    )
    for thread_id in pruned, swept:
        client.runs.wait(thread_id, "nested", input=saying(SECRET))

    server.client(headers={"authorization": "root"}).threads.prune([pruned], strategy="keep_latest")
    server.sql("UPDATE threads_thread SET expires_at = now() WHERE thread_id = %s", [swept])
    server.manage("sweep")

    for thread_id in pruned, swept:
        assert server.sql(OWNERS_OF_INHERITED, [thread_id]) == [(f'{{"tenant":"{name}"}}',)]
        assert client.threads.get_state(thread_id)["values"]["log"] == [SECRET, "order 1"]


def test_another_tenants_edits_and_cancels_use_the_threads_key(server):
    _, client = server.tenant()
    root = server.client(headers={"authorization": "root"})
    thread_id = client.threads.create()["thread_id"]
    client.runs.wait(thread_id, "nested", input=saying(SECRET))

    root.threads.update_state(thread_id, saying(f"edited {SECRET}"))
    root.crons.create_for_thread(thread_id, "nested", schedule="0 0 1 1 *", input=saying(SECRET))
    later = root.runs.create(thread_id, "nested", input=saying(SECRET), after_seconds=3600)
    root.runs.cancel(thread_id, later["run_id"], wait=True)
    root.threads.copy(thread_id)

    assert not server.sql("SELECT 1 FROM encryption_datakey WHERE context ~ 'root'")
    assert server.places_with(SECRET) == set()
