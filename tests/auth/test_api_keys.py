import json
import re
from uuid import uuid4

import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from tests.harness import Deployment, eventually

STAFF = {"username": "staff", "password": "a long test password"}


@pytest.fixture(scope="module")
def keyed():
    with Deployment() as deployment:
        deployment.api = deployment.start_api(wait=False)
        deployment.start_worker(wait=False)
        deployment.api.wait_until_ready()
        assert status(deployment, "") == 200
        deployment.key = deployment.manage("apikey", "create", "first").stdout.strip()
        eventually(lambda: status(deployment, "") == 401)
        yield deployment


def status(deployment, key):
    return deployment.http().post("/threads/count", json={}, headers={"x-api-key": key}).status_code


def test_an_agent_card_names_the_keys_header(keyed):
    card = keyed.http(headers={"x-api-key": keyed.key}).get("/a2a/echo/.well-known/agent-card.json")
    scheme = card.json()["securitySchemes"]["ApiKey"]["apiKeySecurityScheme"]
    assert scheme == {"location": "header", "name": "x-api-key"}


def test_a_key_is_needed_once_one_exists_and_is_stored_hashed(keyed):
    assert [status(keyed, key) for key in (keyed.key, keyed.key[:-1], "x")] == [200, 401, 401]
    assert keyed.http().get("/ok").status_code == 200
    assert keyed.key not in f"{keyed.sql('SELECT * FROM core_apikey')} {keyed.api.log}"


def test_a_key_is_no_user_so_the_clients_user_id_stands(keyed):
    sdk = keyed.client(api_key=keyed.key)
    thread_id = sdk.threads.create()["thread_id"]
    config = {"configurable": {"user_id": "ada"}}
    sdk.runs.wait(thread_id, "echo", input={"messages": ["hi"]}, config=config)
    assert sdk.threads.get_state(thread_id)["metadata"]["user_id"] == "ada"
    assert keyed.sql("SELECT user_id FROM runs_run") == [("key:first",)]


def test_a_taken_name_is_refused(keyed):
    refused = keyed.manage("apikey", "create", "first", check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "already exists" in refused.stderr


def test_staff_make_and_revoke_keys_and_their_cookie_is_no_key(keyed):
    arguments = ("createsuperuser", "--noinput", "--username=staff", "--email=s@example.com")
    keyed.manage(*arguments, env={"DJANGO_SUPERUSER_PASSWORD": STAFF["password"]})
    browser = keyed.http()

    def submit(path, **fields):
        browser.get(path)
        token = {"csrfmiddlewaretoken": browser.cookies["csrftoken"]}
        return browser.post(path, data=fields | token, headers={"origin": keyed.url})

    submit("/admin/login/", **STAFF)
    page = submit("/admin/core/apikey/add/", name="second")
    key = re.search(r'id="api-key">(.+?)<', page.text)[1]
    assert "access-control-allow-origin" not in page.headers
    assert status(keyed, key) == 200
    assert key not in browser.get("/admin/core/apikey/").text
    assert browser.post("/threads/count", json={}).status_code == 401

    [(pk,)] = keyed.sql("SELECT id FROM core_apikey WHERE name = 'second'")
    submit("/admin/core/apikey/", action="revoke", _selected_action=pk)
    assert (status(keyed, key), status(keyed, keyed.key)) == (401, 200)


def test_a_revoked_key_closes_its_socket_at_the_next_command(keyed):
    key = keyed.manage("apikey", "create", "brief").stdout.strip()
    url = f"{keyed.url.replace('http', 'ws')}/threads/{uuid4()}/stream/events"
    command = json.dumps(
        {"id": 1, "method": "subscription.subscribe", "params": {"channels": ["values"]}}
    )
    with connect(url, additional_headers={"x-api-key": key}, proxy=None, open_timeout=60) as socket:
        socket.send(command)
        assert json.loads(socket.recv(60))["type"] == "success"
        keyed.manage("apikey", "revoke", "brief")
        socket.send(command)
        assert "revoked" in json.loads(socket.recv(60))["message"]
        with pytest.raises(ConnectionClosedError, match="4401"):
            socket.recv(60)


def test_revoking_every_key_keeps_the_door_shut_until_keys_are_turned_off(keyed):
    keyed.manage("apikey", "revoke", "first")
    assert (status(keyed, keyed.key), status(keyed, "")) == (401, 401)
    assert re.search(r"first\task_\S+\t\S+\trevoked", keyed.manage("apikey", "list").stdout)
    keyed.manage("apikey", "turn-off")
    eventually(lambda: status(keyed, "") == 200)
    done = keyed.sql("SELECT staff, action FROM console_staffaction ORDER BY id DESC LIMIT 2")
    assert done == [("(command line)", "turn off API keys"), ("(command line)", "revoke API key")]
