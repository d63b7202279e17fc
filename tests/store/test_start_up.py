"""What the `store` section is checked for, the way out of each refusal, and outages."""

from urllib.parse import urlsplit

import pytest

from tests.harness import Deployment, eventually, free_port

INDEX = {"dims": 5, "embed": "./memory.py:embed", "fields": ["text"]}


def refusal(deployment, **env):
    result = deployment.manage("api", "--port", free_port(), env=env, check=False)
    assert result.returncode and "Traceback" not in result.stderr, result.stderr
    return result.stderr


def test_changed_dims_stop_start_up_until_the_items_are_embedded_again(project_with):
    with Deployment(project_with({"index": INDEX})) as deployment:
        api, store = deployment.start_api(), deployment.client().store
        store.put_item(["n"], "configured", {"text": "cat dog"})
        store.put_item(["n"], "chosen", {"text": "dog", "title": "cat"}, index=["title"])
        store.put_item(["n"], "skipped", {"text": "cat"}, index=False)
        api.kill()

        project_with({"index": {**INDEX, "dims": 7}})
        assert "agentserver reembed" in refusal(deployment)
        assert "it gave 5 dimensions" in deployment.manage("reembed", check=False).stderr
        assert deployment.sql("SELECT count(*) FROM store_vector") == [(2,)]

        deployment.env["PADDING"] = 3
        done = deployment.manage("reembed")
        assert "Embedded 2 items" in done.stdout and "3/3" in done.stderr
        deployment.sql("DELETE FROM store_vector WHERE embedding::text LIKE '[1,0,%'")
        assert "Embedded 1 items" in deployment.manage("reembed", "--missing").stdout
        deployment.start_api()
        found = store.search_items(["n"], query="cat")["items"]
        assert [item["key"] for item in found] == ["chosen", "configured", "skipped"]


def test_pgvector_is_needed_only_with_an_index(project_with):
    with Deployment(project_with({})) as deployment:
        role = urlsplit(deployment.database_uri).path.strip("/")
        deployment.sql(f"CREATE ROLE {role} LOGIN IN ROLE pg_read_all_data, pg_write_all_data")
        deployment.env["DATABASE_URI"] = deployment.database_uri.replace("postgres@", f"{role}@")
        deployment.start_api()
        deployment.client().store.put_item(["n"], "k", {})
        assert deployment.sql("SELECT 1 FROM pg_extension WHERE extname = 'vector'") == []
        project_with({"index": INDEX})
        assert "store.index needs the pgvector extension" in refusal(deployment)


@pytest.mark.parametrize(
    ("store", "named"),
    [
        ({"index": {**INDEX, "embed": "./memory.py:WORDS"}}, "store.index.embed"),
        ({"ttl": {"default_ttl": -1}}, "store.ttl.default_ttl"),
        ({"path": "./memory.py:WORDS"}, "expected a BaseStore"),
    ],
)
def test_a_wrong_setting_is_named(project_with, store, named):
    with Deployment(project_with(store)) as deployment:
        assert named in refusal(deployment)


def test_a_custom_store_serves_routes_and_graphs_and_is_closed(project_with):
    with Deployment(project_with({"path": "./memory.py:custom_store"})) as deployment:
        deployment.start_worker(wait=False)
        api, client = deployment.start_api(), deployment.client()
        assert client.runs.wait(None, "notes", input={"namespace": ["seeded"]})["found"] == ["k"]
        client.store.put_item(["n"], "k", {"text": "cat"})
        assert client.store.list_namespaces()["namespaces"] == [["n"], ["seeded"]]
        assert deployment.sql("SELECT 1 FROM store_item") == []
        timed = {"namespace": ["n"], "key": "k", "value": {}, "ttl": 5}
        assert deployment.http().put("/store/items", json=timed).status_code == 422
        api.terminate()
        api.wait()
        assert "the custom store was closed" in api.log
        assert "will see only their own items" in api.log


def test_an_outage_is_503_for_a_request_and_a_pause_for_a_graph(project_with, tmp_path):
    config, gate = project_with({"index": INDEX}), tmp_path / "gate"
    env = {"AGENTSERVER_LEASE_SECONDS": 120}
    with Deployment(config, env=env, private_services=True) as deployment:
        deployment.start_worker(wait=False)
        deployment.start_api()
        client = deployment.client()
        thread_id = client.threads.create()["thread_id"]
        job = {"namespace": ["n"], "save": {"k": f"wait {gate}"}}
        run_id = client.runs.create(thread_id, "notes", input=job)["run_id"]
        eventually(gate.exists)
        deployment.postgres.stop()
        gate.unlink()
        assert deployment.http().post("/store/namespaces", json={}, timeout=20).status_code == 503
        deployment.postgres.start()
        assert client.runs.join(thread_id, run_id)["found"] == ["k"]
