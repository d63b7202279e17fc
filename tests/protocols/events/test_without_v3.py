import json
import os
from pathlib import Path

from websockets.sync.client import connect

from tests.harness import CONFORMANCE_CONFIG, ROOT, Deployment
from tests.protocols.events.wire import Wire

WITHOUT_V3 = {"PYTHONPATH": f"{Path(__file__).parent / 'app/without_v3'}{os.pathsep}{ROOT}"}


def test_the_routes_say_what_langgraph_lacks_and_all_else_works():
    with Deployment(CONFORMANCE_CONFIG, env=WITHOUT_V3) as deployment:
        for process in [deployment.start_api(wait=False), deployment.start_worker(wait=False)]:
            process.wait_until_ready()
        wire, client = Wire(deployment.http()), deployment.client()
        path = f"/threads/{wire.thread_id}/stream/events"
        with connect(f"ws{deployment.url.removeprefix('http')}{path}") as socket:
            refusals = [json.loads(socket.recv(timeout=60))]
        refusals.append(wire.command("run.start", assistant_id="steps", input={}))
        refusals.append(wire.http.post(path, json={"channels": ["values"]}).json())
        for refusal in refusals:
            assert refusal["error"] == "not_supported" and "v3" in refusal["message"]
        marked = {"assistant_id": "steps", "context": {"__event_streaming_v2": True}}
        refused = wire.http.post("/runs", json=marked)
        assert refused.status_code == 422 and "v3" in refused.text

        assert deployment.sql("SELECT count(*) FROM runs_run") == [(0,)]
        assert len(client.runs.wait(None, "steps", input={})["log"]) == 3
