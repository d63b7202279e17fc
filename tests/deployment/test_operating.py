"""What docs/deployment.md tells an operator to do."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import yaml

from agentserver.embedded.programs import program
from tests.harness import ROOT, Deployment, Process, eventually, free_port

PRODUCTION = {
    "AGENTSERVER_BEHIND_TLS_PROXY": "true",
    "AGENTSERVER_HSTS_PRELOAD": "true",
    "AGENTSERVER_ALLOWED_HOSTS": "agents.example.com",
}


@pytest.fixture
def deployment():
    with Deployment() as deployment:
        yield deployment


def empty(deployment):
    deployment.sql("DROP SCHEMA public CASCADE")
    deployment.sql("CREATE SCHEMA public")


def test_several_processes_may_migrate_at_once(deployment):
    empty(deployment)
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(lambda _: deployment.manage("migrate").stdout, range(3)))
    assert sorted("No migrations to apply" in output for output in outputs) == [False, True, True]
    assert "No changes" in deployment.manage("makemigrations", "--check", "--dry-run").stdout


def test_a_migration_that_waits_its_turn_keeps_no_transaction_open(deployment):
    """An index that the other one builds concurrently could wait for that transaction for ever."""
    between_tries = """
        SELECT 1 FROM pg_stat_activity
        WHERE datname = current_database() AND state = 'idle' AND query = 'ROLLBACK'
    """
    with ThreadPoolExecutor(1) as pool, psycopg.connect(deployment.database_uri) as other:
        other.execute("SELECT pg_advisory_xact_lock(%s)", [int.from_bytes(b"agent")])
        waiting = pool.submit(deployment.manage, "migrate")
        eventually(lambda: deployment.sql(between_tries))
        assert not waiting.done()
    assert "No migrations to apply" in waiting.result().stdout


def test_the_production_settings_pass_djangos_checks(deployment):
    checked = deployment.manage("check", "--deploy", "--fail-level", "WARNING", env=PRODUCTION)
    assert "no issues (0 silenced)" in checked.stdout


def test_a_restored_backup_carries_on_where_it_was_taken(deployment, tmp_path):
    api = deployment.start_api(wait=False)
    worker = deployment.start_worker({"AGENTSERVER_PULSE_FILE": tmp_path / "pulse"})
    api.wait_until_ready()
    eventually((tmp_path / "pulse").exists)
    client, dump = deployment.client(), tmp_path / "backup"
    paused, queued = (client.threads.create()["thread_id"] for _ in range(2))
    client.runs.wait(paused, "approval", input={"request": "pay"})
    worker.kill()
    run_id = client.runs.create(queued, "steps", input={})["run_id"]

    uri = deployment.database_uri
    subprocess.run([program("pg_dump"), "--format=custom", "--file", dump, uri], check=True)
    empty(deployment)
    deployment.redis.flushall()
    subprocess.run([program("pg_restore"), "--no-owner", "--dbname", uri, dump], check=True)

    deployment.start_worker()
    assert client.runs.join(queued, run_id)["log"] == ["run:one", "run:two", "run:three"]
    assert (
        client.runs.wait(paused, "approval", command={"resume": "yes"})["outcome"] == "pay -> yes"
    )


def test_a_stream_outlives_the_api_process_that_began_it(deployment):
    """As in a rolling upgrade, and with Uvicorn as the successor."""
    api = deployment.start_api(wait=False)
    deployment.start_worker()
    api.wait_until_ready()
    config = {"configurable": {"tokens": 200, "token_delay": 0.02}}
    options = {"config": config, "stream_mode": "messages-tuple", "on_disconnect": "cancel"}
    port = str(free_port())
    command = [sys.executable, "-m", "uvicorn", "agentserver.asgi:application", "--port", port]
    with Process("uvicorn", command, env=deployment.environ()) as successor:
        successor.wait_for_log("Uvicorn running")
        client = deployment.client()
        thread_id = client.threads.create()["thread_id"]
        parts = client.runs.stream(thread_id, "chat", input={"messages": ["go"]}, **options)
        metadata, first = next(parts), next(parts)
        api.terminate()
        assert api.wait() == 0
        parts.close()
        rest = deployment.client(f"http://127.0.0.1:{port}").runs.join_stream(
            thread_id, metadata.data["run_id"], last_event_id=first.id
        )
        text = "".join(part.data[0]["content"] for part in [first, *rest])
    assert text == "".join(f"t{n} " for n in range(200))


def test_compose_starts_every_process_with_a_health_check():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    commands = {service["command"][0] for service in services.values() if "build" in service}
    assert commands == {"migrate", "api", "worker", "scheduler"}
    assert [name for name, service in services.items() if "healthcheck" not in service] == [
        "migrate"
    ]


def test_every_variable_that_the_server_reads_is_documented():
    packages = ("agentserver", "assistants", "crons", "runs", "threads", "webhooks")
    source = "".join(file.read_text() for name in packages for file in (ROOT / name).rglob("*.py"))
    read = set(re.findall(r'env\.(?:text|flag|integer|seconds|items)\(\s*"([A-Z_0-9]+)"', source))
    manual = (ROOT / "docs" / "configuration.md").read_text()
    assert len(read) > 20
    assert sorted(name for name in read if f"`{name}`" not in manual) == []
