"""Django's and Celery's own commands do what their users expect."""

import json
import subprocess
import sys
import textwrap

import pytest

from tests.harness import ROOT, Deployment, Process, clean_environ, eventually, free_port

CELERY = [sys.executable, "-m", "celery", "-A", "agentserver"]
MANAGE = [sys.executable, str(ROOT / "manage.py")]


@pytest.fixture
def deployment():
    with Deployment() as deployment:
        yield deployment


def start(deployment, name, command, url=None):
    process = Process(name, command, url=url, env=deployment.environ(), cwd=ROOT)
    deployment.processes.append(process)
    return process


def run(command, env, cwd=ROOT):
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=120)


def test_celerys_worker_and_beat_execute_runs_and_fire_crons(deployment):
    worker = start(deployment, "worker", [*CELERY, "worker", "--concurrency", "3"])
    beat = start(deployment, "scheduler", [*CELERY, "beat"])
    deployment.start_api()
    worker.wait_for_log("worker is ready with 3 slots")
    client = deployment.client()

    thread_id = client.threads.create()["thread_id"]
    slow = client.runs.create(thread_id, "steps", input={"delay": 600})

    def active():
        listed = run([*CELERY, "inspect", "active", "--json"], deployment.environ()).stdout
        return [each for of_node in json.loads(listed or "{}").values() for each in of_node]

    assert [(each["id"], each["name"]) for each in eventually(active)] == [
        (slow["run_id"], "steps")
    ]
    client.runs.cancel(thread_id, slow["run_id"], wait=True)

    cron = client.crons.create_for_thread(
        thread_id, "echo", schedule="0 0 1 1 *", input={"messages": ["hi"]}
    )
    deployment.sql("UPDATE crons_cron SET next_run_date = now()")
    (fired,) = eventually(lambda: client.runs.list(thread_id, status="success"))
    assert fired["metadata"]["cron_id"] == cron["cron_id"]

    for process in (worker, beat):
        process.terminate()
        assert process.wait() == 0


def test_celerys_worker_refuses_to_fork_a_beat(deployment):
    refused = run([*CELERY, "worker", "--beat"], deployment.environ())
    assert refused.returncode == 1 and "--beat would fork" in refused.stderr


def test_runserver_serves_the_api_and_the_admin(deployment):
    url = f"http://127.0.0.1:{(port := free_port())}"
    with start(deployment, "api", [*MANAGE, "runserver", str(port)], url).wait_until_ready():
        http = deployment.http(url)
        assert http.post("/threads", json={}).json()["status"] == "idle"
        assert http.get("/admin/login/").status_code == 200


def test_check_and_shell(deployment):
    assert "no issues" in run([*MANAGE, "check"], deployment.environ()).stdout
    asked = [*MANAGE, "shell", "--verbosity=0", "-c", "print(Thread.objects.count())"]
    assert run(asked, deployment.environ()).stdout == "0\n"


def test_a_projects_django_tests_run_with_no_services_named(tmp_path):
    graphs = {"echo": f"{ROOT}/tests/conformance/core/app/graphs.py:echo"}
    config = {"graphs": graphs, "auth": {"path": "./rules.py:auth"}}
    (tmp_path / "langgraph.json").write_text(json.dumps(config))
    rules = """
        from langgraph_sdk import Auth
        auth = Auth()

        @auth.authenticate
        async def who(authorization):
            assert authorization
            return authorization

        @auth.on.threads
        async def own(ctx, value):
            value.setdefault("metadata", {})["owner"] = ctx.user.identity
            return {"owner": ctx.user.identity}
    """
    tests = """
        from django.contrib.auth.models import User
        from rest_framework.test import APITestCase

        class Api(APITestCase):
            def test_health(self):
                self.assertEqual(self.client.get("/ok").json(), {"ok": True})

            def test_handlers(self):
                self.assertEqual(self.client.post("/threads").status_code, 401)
                self.client.credentials(HTTP_AUTHORIZATION="ann")
                made = self.client.post("/threads", {"metadata": {"n": 1}}).json()
                self.assertEqual(made["metadata"], {"n": 1, "owner": "ann"})
                path = f"/threads/{made['thread_id']}"
                self.assertEqual(self.client.get(f"{path}/state").json()["values"], {})
                run = self.client.post(f"{path}/runs", {"assistant_id": "echo"}).json()
                self.assertEqual(run["status"], "pending")
                self.client.force_authenticate(User(username="bob"))
                self.assertEqual(self.client.get(path).status_code, 404)

            def test_graph_and_store(self):
                self.client.credentials(HTTP_AUTHORIZATION="ann")
                self.assertIn("nodes", self.client.get("/assistants/echo/graph").json())
                item = {"namespace": ["a"], "key": "k", "value": {"n": 1}}
                self.assertEqual(self.client.put("/store/items", item).status_code, 204)
                found = self.client.get("/store/items?namespace=a&key=k").json()
                self.assertEqual(found["value"], {"n": 1})
    """
    (tmp_path / "rules.py").write_text(textwrap.dedent(rules))
    (tmp_path / "test_api.py").write_text(textwrap.dedent(tests))
    done = run([*MANAGE, "test"], clean_environ(), tmp_path)
    assert done.returncode == 0 and "Ran 3 tests" in done.stderr, done.stdout + done.stderr

    # As `load_dotenv(override=True)` would.
    own = "import os\nos.environ['AGENTSERVER_REDIS_URI'] = 'unix:///real.sock'\n"
    (tmp_path / "own.py").write_text(f"{own}from agentserver.settings import *\nprint(REDIS_URI)")
    done = run([*MANAGE, "test", "--settings=own", "-k", "no_test"], clean_environ(), tmp_path)
    assert "unix://" in done.stdout and "real.sock" not in done.stdout, done.stdout + done.stderr


def test_api_client_reads_a_streamed_run(deployment):
    deployment.start_worker()
    script = """
        from rest_framework.test import APIClient
        body = {"assistant_id": "echo", "input": {"messages": ["hi"]}}
        print(b"".join(APIClient().post("/runs/stream", body).streaming_content).decode())
    """
    done = run([*MANAGE, "shell", "-c", textwrap.dedent(script)], deployment.environ())
    assert done.stdout.count("event: values") == 2, done.stdout + done.stderr
