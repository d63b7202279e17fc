import json
import shutil

from websockets.sync.client import connect

from tests.harness import CONFORMANCE_CONFIG, Deployment


def test_a_socket_takes_subscriptions_but_no_commands_when_runs_are_disabled(tmp_path):
    config = shutil.copytree(CONFORMANCE_CONFIG.parent, tmp_path / "app") / CONFORMANCE_CONFIG.name
    config.write_text(json.dumps(json.loads(config.read_text()) | {"http": {"disable_runs": True}}))
    with Deployment(config) as deployment:
        deployment.start_api()
        path = f"/threads/{deployment.client().threads.create()['thread_id']}"
        with connect(f"ws{deployment.url.removeprefix('http')}{path}/stream/events") as socket:

            def command(method, **params):
                socket.send(json.dumps({"id": 1, "method": method, "params": params}))
                return json.loads(socket.recv(timeout=60))

            for method in ("run.start", "input.respond", "state.fork", "state.get"):
                refusal = command(method, assistant_id="steps", input={})
                assert refusal["error"] == "not_supported" and "disable_runs" in refusal["message"]
            assert command("subscription.subscribe", channels=["values"])["type"] == "success"

        assert deployment.http().post(f"{path}/commands", json={}).status_code == 404
        assert deployment.sql("SELECT count(*) FROM runs_run") == [(0,)]
