"""`InvocationsHostServer` as a script uses it."""

import json
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from typing import TypedDict

import httpx
import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, StateGraph

from agentserver import InvocationsHostServer, InvocationsOptions
from tests.harness import (
    ROOT,
    Deployment,
    Process,
    clean_environ,
    eventually,
    free_port,
    scratch_dir,
)
from tests.harness.dev import descendants, is_alive
from tests.protocols.invocations.sessions import Session

APP = Path(__file__).parent / "app"


def test_run_embeds_its_services_and_keeps_sessions_over_a_restart():
    port, directory = free_port(), scratch_dir()
    directory.chmod(0o711)  # Under root, PostgreSQL runs as another user.
    command = [sys.executable, ROOT / "examples/invocations/serve.py"]
    options = {"cwd": directory, "env": clean_environ() | {"PORT": str(port)}}
    session = Session(f"http://127.0.0.1:{port}", root="/invocations")
    with Process("api", command, **options).wait_until_ready() as script:
        assert session.post("three little words").json() == {"response": "3 words so far"}
        turn = session.submit("two more")
        assert session.ended(turn)["response"] == "5 words so far"
        assert session.http.post("/threads/search").status_code == 404
        services = descendants(script)
        script.terminate()
        assert script.wait(180) == 0
        assert "Traceback" not in script.log
    assert services and eventually(lambda: not any(map(is_alive, services)))
    with Process("api", command, **options).wait_until_ready(), closing(session.http):
        assert session.get(turn).json()["response"] == "5 words so far"
        assert session.post("again").json() == {"response": "6 words so far"}


@pytest.mark.parametrize(
    ("way", "ready"), [("run_async", "api is ready"), ("uvicorn", "Uvicorn running")]
)
def test_any_runnable_is_served_on_the_script_s_loop_beside_its_own_routes(way, ready):
    port, directory = free_port(), scratch_dir()
    command = [sys.executable, APP / "scripted.py", way, str(port)]
    with (
        Deployment() as given,
        Process(way, command, cwd=directory, env=given.environ()) as script,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as http,
    ):
        script.wait_for_log(ready)
        assert http.get("/readiness").json() == {"status": "healthy"}
        assert http.post("/invocations", json={"message": "hi"}).json() == {"response": "HI"}
        streamed = http.post("/invocations", json={"message": "yo", "stream": True}).text
        data = [json.loads(line[6:]) for line in streamed.splitlines() if line.startswith("data")]
        assert data == [{"token": "Y"}, {"token": "O"}, {}]
        refused = http.post("/invocations", json={"message": "hi", "background": True})
        assert "resilient_background" in refused.json()["error"]
        assert given.sql("SELECT status FROM runs_run") == [("success",)] * 2
        assert http.get("/stop").text == "bye"
        if way == "uvicorn":
            script.terminate()
        script.wait(180)
        assert "own lifespan ended" in script.log and "Traceback" not in script.log
    assert not list(directory.iterdir())


def test_graph_without_messages_needs_build_input():
    class Count(TypedDict):
        count: int

    class Counting(InvocationsHostServer):
        def build_input(self, message):
            return {"count": len(message)}

    graph = StateGraph(Count).add_node("a", lambda state: state).add_edge(START, "a").compile()
    assert Counting(graph).graph is graph
    with pytest.raises(ValueError, match="build_input"):
        InvocationsHostServer(graph)


def test_constructor_arguments_work_or_are_refused():
    runnable, theirs = RunnableLambda(str), SimpleNamespace(steerable_conversations=True)
    server = InvocationsHostServer(runnable, output_parser=repr, options=theirs)
    assert server.parse_output([1]) == "[1]"
    assert server.options == InvocationsOptions(steerable_conversations=True)
    with pytest.raises(ValueError, match="applicationinsights_connection_string"):
        InvocationsHostServer(runnable, applicationinsights_connection_string="key")


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ("plain", "plain"),
        (AIMessage([{"type": "text", "text": "parts"}]), "parts"),
        ({"messages": [{"role": "assistant", "content": "dict"}, ("user", "no"), 7]}, "dict"),
        ({"messages": []}, ""),
        (None, ""),
    ],
)
def test_default_reply_is_the_last_ai_message(output, text):
    assert InvocationsHostServer(RunnableLambda(str)).parse_output(output) == text


@pytest.mark.parametrize(
    ("section", "problem"),
    [
        ({"graph": "absent"}, "invocations.graph: there is no graph 'absent'"),
        ({"graph": "a", "host": "json:loads"}, "invocations.host: expected a subclass"),
    ],
)
def test_wrong_config_stops_start_up(tmp_path, section, problem):
    config = tmp_path / "langgraph.json"
    graphs = dict.fromkeys("ab", f"{APP}/graphs.py:chat")
    config.write_text(json.dumps({"graphs": graphs, "invocations": section}))
    with Deployment(config) as deployment:
        assert problem in deployment.manage("worker", check=False).stderr
