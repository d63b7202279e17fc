"""What the `store` section is checked for, the way out of each refusal, and outages."""

from urllib.parse import urlsplit

from tests.harness import Deployment, free_port

INDEX = {"dims": 5, "embed": "./memory.py:embed", "fields": ["text"]}


def refusal(deployment, **env):
    result = deployment.manage("api", "--port", free_port(), env=env, check=False)
    assert result.returncode and "Traceback" not in result.stderr, result.stderr
    return result.stderr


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
