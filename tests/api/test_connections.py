"""Database connections: bounded, replaced when they die, and never relied on."""

import os
import pwd
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.api.support import APP, events, raw_request, script
from tests.harness import Deployment, Process, free_port, programs

OTHERS = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
# Three processes with pools of five, and the worker's lease keeper.
MOST_CONNECTIONS = 16


def connections(deployment):
    return deployment.sql(f"SELECT count(*) {OTHERS}")[0][0]


def test_open_streams_hold_no_connections(deployment, client, thread_id, gate):
    run_id = client.runs.create(thread_id, "script", input=script({"gate": gate}))["run_id"]
    redis_clients = len(deployment.redis.client_list())
    with ExitStack() as stack:
        heads = [
            f"GET /threads/{thread_id}/runs/{run_id}/{way} HTTP/1.1" for way in ("join", "stream")
        ]
        waiters = [stack.enter_context(raw_request(deployment.url, head)) for head in heads * 100]
        assert {waiter.recv(12) for waiter in waiters} == {b"HTTP/1.1 200"}
        assert client.threads.get(thread_id)["status"] == "busy"
        assert connections(deployment) <= MOST_CONNECTIONS
        assert len(deployment.redis.client_list()) <= redis_clients + 40


def test_a_flood_of_requests_shares_the_pool(deployment, thread_id):
    with ExitStack() as stack:
        head = f"GET /threads/{thread_id} HTTP/1.1"
        requests = [stack.enter_context(raw_request(deployment.url, head)) for _ in range(500)]
        assert {request.recv(12) for request in requests} == {b"HTTP/1.1 200"}
    assert connections(deployment) <= MOST_CONNECTIONS


def test_a_run_finishes_on_new_connections(deployment, client, thread_id, gate):
    steps = script({"emit": 1}, {"gate": gate})
    parts = client.runs.stream(thread_id, "script", input=steps, stream_mode=["custom", "updates"])
    early = list(islice(parts, 2))
    deployment.sql(f"SELECT pg_terminate_backend(pid, 30000) {OTHERS}")
    gate.touch()
    assert events([*early, *parts]) == ["metadata", "custom", "updates"]
    assert client.runs.list(thread_id)[0]["status"] == "success"


def test_requests_get_503_while_postgresql_is_down_and_waiters_carry_on(
    deployment, client, http, thread_id, gate
):
    body = {"assistant_id": "script", "input": script({"gate": gate})}
    with http.stream("POST", f"/threads/{thread_id}/runs/wait", json=body) as waiting:
        deployment.postgres.stop()
        try:
            gate.touch()
            for response in (http.get(f"/threads/{thread_id}"), http.post("/runs", json=body)):
                assert (response.status_code, response.headers["retry-after"]) == (503, "1")
            assert [http.get(path).status_code for path in ("/ok", "/ok?check_db=1")] == [200, 503]
        finally:
            deployment.postgres.start()
        waiting.read()
    assert waiting.json()["log"] == ["done"]
    assert client.threads.get(thread_id)["status"] == "idle"


@pytest.fixture
def pooled(tmp_path):
    program = programs.require("pgbouncer")
    with Deployment(APP) as deployment:
        direct, port = urlsplit(deployment.database_uri), free_port()
        socket_dir = parse_qs(direct.query)["host"][0]
        # PgBouncer refuses to run as root, and no other user can walk down to the socket.
        owner = os.stat(socket_dir).st_uid
        (ini := tmp_path / "pgbouncer.ini").write_text(
            f"[databases]\napp = host=/proc/self/cwd dbname={direct.path[1:]} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\n"
            "server_round_robin = 1\n"
            + (f"user = {pwd.getpwuid(owner).pw_name}\n" if os.geteuid() == 0 else "")
        )
        with Process("pgbouncer", [program, str(ini)], cwd=socket_dir) as bouncer:
            bouncer.wait_for_log("process up")
            deployment.env["DATABASE_URI"] = f"postgresql://postgres@127.0.0.1:{port}/app"
            deployment.start(jobs=50)
            yield deployment


def test_everything_works_through_pgbouncer_in_transaction_mode(pooled):
    client = pooled.client()

    def converse(_):
        thread_id = client.threads.create()["thread_id"]
        client.runs.wait(thread_id, "nested", input={})
        client.threads.update_state(thread_id, {"log": ["edit"]})
        return client.runs.wait(thread_id, "script", input={})["log"]

    with ThreadPoolExecutor(50) as pool:
        assert list(pool.map(converse, range(50))) == [["done", "edit", "done"]] * 50
    assert pooled.sql("SELECT max(attempt) FROM runs_run") == [(1,)]
