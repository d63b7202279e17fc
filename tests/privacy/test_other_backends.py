"""A project with its own checkpointer and store."""

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.postgres import PostgresStore

from tests.console.support import Staff, add_staff, say
from tests.harness import Deployment, eventually, scratch_dir
from tests.privacy import dumps
from tests.privacy.support import APP, client_of, erase, of_type, owned_thread, records


def test_they_are_exported_and_erased_though_the_worker_has_died():
    with Deployment(APP / "custom.json", env={"AGENTSERVER_LEASE_SECONDS": 1}) as deployment:
        for backend in (PostgresSaver, PostgresStore):
            with backend.from_conn_string(deployment.database_uri) as opened:
                opened.setup()
        add_staff(deployment, "admin", None)
        api, worker = deployment.start_api(wait=False), deployment.start_worker(wait=False)
        api.wait_until_ready()
        for identity, word in (("b%b", "marmalade"), ("b%bby", "pumpernickel")):
            client = client_of(deployment, identity)
            thread_id = owned_thread(client, identity)
            for _ in range(4):
                client.runs.wait(thread_id, "chat", input=say(word))
        gate = scratch_dir() / "gate"
        config = {"configurable": {"gate": str(gate)}}
        client_of(deployment, "b%b").runs.create(
            None, "lingers", input=say("marmalade"), config=config
        )
        eventually(gate.exists)
        worker.kill()

        path = scratch_dir() / "export.jsonl"
        deployment.manage("export-user", "b%b", "--output", path)
        exported = records(path.read_text())
        assert path.stat().st_mode & 0o777 == 0o600 and "pumpernickel" not in path.read_text()
        assert [each["value"] for each in of_type(exported, "store_item")] == [
            {"text": "marmalade"}
        ] * 4
        stored = deployment.sql("SELECT 1 FROM checkpoints WHERE thread_id <> %s", [thread_id])
        assert len(of_type(exported, "checkpoint")) == len(stored) > 20

        before = dumps.dump(deployment)
        assert {"checkpoint_blobs", "store"} <= dumps.having(before, "marmalade").keys()
        assert "The user is erased" in erase(admin := Staff(deployment, "admin"), "b%b")
        after = dumps.dump(deployment)
        assert dumps.having(after, "marmalade|b%b(?!by)") == {}
        theirs, still_theirs = (dumps.having(each, "pumpernickel") for each in (before, after))
        assert still_theirs | {"redis": None} == theirs | {"redis": None}

        deployment.valkey.stop()
        assert "Nothing was done. Redis holds events" in erase(admin, "b%bby")
        assert client.threads.get(thread_id)
