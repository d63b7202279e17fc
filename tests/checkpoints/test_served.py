"""Whole deployments: on other checkpointers, with encryption, and with deferred deletion."""

import os
import subprocess
import sys

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph_sdk.errors import UnprocessableEntityError

from tests.checkpoints.projects import config_with, custom
from tests.harness import ROOT, Deployment, clean_environ, eventually

CORE = ROOT / "tests/conformance/core"
FILES = ["cancel", "double_texting", "interrupts", "state", "threads"]
# docs/backends.md lists what each cannot do.
NO_ROLLBACK = (
    "not test_rollback and not [rollback"
    " and not test_cancelling_a_queued_run_spares_the_running_one"
)
POSSIBLE = {"stock": NO_ROLLBACK, "mongo": f"{NO_ROLLBACK} and not test_prune_keep_latest"}


def conformance(url, possible):
    whole = os.environ.get("AGENTSERVER_TEST_BACKENDS_FULLY")
    chosen = [CORE] if whole else ["-m", "not slow", *(CORE / f"test_{n}.py" for n in FILES)]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-pno:cacheprovider"]
    environ = clean_environ() | {"AGENTSERVER_URL": url}
    return subprocess.run([*command, "-k", possible, *chosen], cwd=ROOT, env=environ, timeout=1200)


@pytest.mark.parametrize("backend", POSSIBLE)
def test_conformance_on_another_checkpointer(backend, request):
    if backend == "mongo":
        section, env = (
            {"backend": "mongo"},
            {"LS_MONGODB_URI": request.getfixturevalue("mongo_uri")},
        )
    else:
        section, env = custom("stock"), {}
    with Deployment(config_with(checkpointer=section), env) as deployment:
        with PostgresSaver.from_conn_string(deployment.database_uri) as stock:
            stock.setup()
        deployment.start(jobs=10)
        assert conformance(deployment.url, POSSIBLE[backend]).returncode == 0
        client = deployment.client()
        thread_id = client.threads.create()["thread_id"]
        run = client.runs.create(thread_id, "steps", input={}, after_seconds=3600)
        with pytest.raises(UnprocessableEntityError, match="does not support rollback"):
            client.runs.cancel(thread_id, run["run_id"], action="rollback")
        assert client.runs.get(thread_id, run["run_id"])["status"] == "pending"
        assert deployment.sql("SELECT count(*) FROM checkpoints_checkpoint") == [(0,)]


@pytest.fixture(scope="module")
def guarded():
    deferral = '{"enabled": true, "pollIntervalMs": 200}'
    with Deployment(
        env={"LANGGRAPH_AES_KEY": "k" * 32, "LS_CHECKPOINT_DELETE": deferral}
    ) as served:
        served.start_worker(wait=False)
        served.start_api()
        yield served


def tables_holding(deployment, text):
    tables = deployment.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    query = "SELECT 1 FROM {} row WHERE strpos(row::text, %s) + strpos(row::text, %s) > 0"
    return [
        name
        for (name,) in tables
        if deployment.sql(query.format(name), [text, text.encode().hex()])
    ]


def test_with_a_key_no_table_holds_state_in_clear(guarded):
    client, private = guarded.client(), "the private words"
    chat, approval = (client.threads.create()["thread_id"] for _ in range(2))
    said = {"messages": [{"role": "user", "content": private}]}
    client.runs.wait(chat, "echo", input=said)
    client.threads.update_state(chat, said)
    client.runs.wait(None, "echo", input=said, on_completion="keep")
    client.runs.wait(approval, "approval", input={"request": private})
    client.runs.create(approval, "approval", command={"resume": private}, after_seconds=3600)
    assert client.threads.get(chat)["values"]["messages"][0]["content"] == private
    assert private in str(client.threads.get(approval)["interrupts"])
    assert tables_holding(guarded, private) == []
    assert tables_holding(guarded, chat) != []


def test_a_deferred_deletion_never_touches_the_next_thread_with_that_id(guarded):
    def queue():
        return guarded.sql("SELECT thread_id FROM checkpoints_pendingdeletion")

    client = guarded.client()
    made, by_a_run, gone = threads = [client.threads.create()["thread_id"] for _ in range(3)]
    for thread_id in threads:
        first = client.runs.wait(thread_id, "steps", input={})
        client.threads.delete(thread_id)
    assert len(queue()) == 3
    client.threads.create(thread_id=made, graph_id="steps")
    assert client.threads.get_history(made) == []
    assert client.runs.wait(made, "steps", input={}) == first
    assert client.runs.wait(by_a_run, "steps", input={}, if_not_exists="create") == first
    guarded.start_scheduler()
    eventually(lambda: not queue())
    assert not [name for name in tables_holding(guarded, gone) if name.startswith("checkpoints")]
    assert [client.threads.get_state(each)["values"] for each in (made, by_a_run)] == [first] * 2
