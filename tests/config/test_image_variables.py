"""An image of the LangGraph CLI gives the config in variables, with absolute paths."""

import json

import pytest

from agentserver import project
from agentserver.auth import callers
from agentserver.project import http
from agentserver.project.env import ConfigError
from tests.harness import Deployment

ONE = {"graphs": {"g": "./g.py:graph"}}
GRAPH = """
from langgraph.graph import StateGraph
from ..words import GREETING
graph = StateGraph(dict).add_node("greet", lambda _: {"said": GREETING}).set_entry_point("greet")
"""
AUTH = """
from langgraph_sdk import Auth
auth = Auth()
@auth.authenticate
async def authenticate(authorization):
    if authorization != "ada":
        raise Auth.exceptions.HTTPException(401)
    return "ada"
"""


def test_a_variable_replaces_its_section_unless_it_is_empty(use_project, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_HTTP", """'{"disable_store": true}'""")
    monkeypatch.setenv("LANGGRAPH_AUTH", "{}")
    monkeypatch.setenv("LANGGRAPH_STORE", "")
    written = {"http": {"mount_prefix": "/api"}, "auth": {"path": "./a.py:auth"}, "env": ".env"}
    dotenv = """LANGGRAPH_UI='{"g": "./ui.tsx"}'\r\nLANGGRAPH_HTTP={"disable_runs": true}\r\n"""
    read = use_project(ONE | written, {".env": dotenv})
    assert read.document["http"] == {"disable_store": True} and http.mount_prefix() == ""
    assert callers.config().path == "./a.py:auth"
    assert read.document["ui"] == {"g": "./ui.tsx"}


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("LANGGRAPH_WEBHOOKS", '{"headers": {"a": "hunter2"', "WEBHOOKS is not valid JSON"),
        ("LANGGRAPH_AUTH", '"hunter2"', "LANGGRAPH_AUTH must be a JSON object"),
        ("LANGGRAPH_AUTH", '{"paht": "hunter2"}', "LANGGRAPH_AUTH: auth.paht: there is no such"),
        ("LANGGRAPH_AUTH", '{"path": "/gone.py:a"}', "LANGGRAPH_AUTH: auth.path .* no file"),
        ("LANGSERVE_GRAPHS", '{"g": 3}', "LANGSERVE_GRAPHS: graphs.g: expected"),
    ],
)
def test_a_bad_variable_is_named(use_project, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=message) as raised:
        use_project(ONE)
        callers.app_rules()
    assert "hunter2" not in str(raised.value)


def test_an_image_may_move_a_dependency_but_not_a_named_file(use_project, monkeypatch, tmp_path):
    monkeypatch.setenv("LANGSERVE_GRAPHS", '{"other": "shop.graph:graph"}')
    assert list(use_project(ONE | {"dependencies": ["../moved"]}).graphs) == ["other"]
    with pytest.raises(ConfigError, match="Name the file with --config"):
        project.read_project(tmp_path / "misspelt.json")


def test_a_deployment_with_no_config_file(tmp_path):
    package, working = tmp_path / "outer-shop/shop", tmp_path / "working"
    files = {"__init__": "", "words": "GREETING = 'hello'", "auth": AUTH}
    for name, text in (files | {"agent/__init__": "", "agent/graph": GRAPH}).items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / f"{name}.py").write_text(text)
    working.mkdir()
    graph = {"path": f"{package}/agent/graph.py:graph", "description": "Greets"}
    sections = {
        "LANGSERVE_GRAPHS": {"agent": graph},
        "LANGGRAPH_AUTH": {"path": f"{package}/auth.py:auth"},
        "LANGGRAPH_HTTP": {"disable_store": True},
        "LANGGRAPH_CHECKPOINTER": {"ttl": {"strategy": "delete", "default_ttl": 90}},
        "LANGGRAPH_WEBHOOKS": {"url": {"allowed_domains": ["hooks.invalid"]}},
    }
    env = {name: json.dumps(section) for name, section in sections.items()}
    with Deployment(working / "langgraph.json", env | {"AGENTSERVER_CONFIG": None}) as deployment:
        for process in (deployment.start_api(wait=False), deployment.start_worker(wait=False)):
            process.wait_until_ready()
        assert deployment.http().post("/threads", json={}).status_code == 401
        client = deployment.client(headers={"authorization": "ada"})
        assert client.assistants.search()[0]["description"] == "Greets"
        thread_id = client.threads.create()["thread_id"]
        assert client.runs.wait(thread_id, "agent", input={"said": ""}) == {"said": "hello"}
        assert deployment.sql("SELECT ttl_minutes FROM threads_thread") == [(90,)]
        raw = deployment.http(headers={"authorization": "ada"})
        assert raw.post("/store/namespaces", json={}).status_code == 404
        refused = raw.post("/runs", json={"assistant_id": "agent", "webhook": deployment.url})
        assert refused.status_code == 422
