"""Every release's routes are still served, and its database still opens. Never edit a recording."""

import json
import subprocess

import pytest

from agentserver import __version__
from agentserver.embedded.programs import program
from tests.deployment.record_release import CHAT, PAUSED, QUEUED, RELEASES, operations, readings
from tests.harness import Deployment, eventually

VERSIONS = sorted(dump.stem for dump in RELEASES.glob("*.sql"))


def narrowed(now, then):
    """A later version may add fields."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: narrowed(now[key], then[key]) for key in now if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(narrowed, now, then))
    return now


def test_this_version_is_recorded():
    assert __version__ in VERSIONS


@pytest.mark.parametrize("version", VERSIONS)
def test_an_upgrade_keeps_everything(version):
    then = json.loads((RELEASES / f"{version}.json").read_text())
    with Deployment() as deployment:
        deployment.sql("DROP SCHEMA public CASCADE")
        deployment.sql("CREATE SCHEMA public")
        restore = [program("psql"), "--quiet", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file"]
        subprocess.run([*restore, RELEASES / f"{version}.sql", deployment.database_uri], check=True)
        deployment.manage("migrate")
        deployment.start()
        client = deployment.client()

        assert set(then["operations"]) <= set(operations(deployment))
        assert narrowed(readings(client), then["readings"]) == then["readings"]
        indexed = "SELECT subject_id::text FROM console_search_threadpassage WHERE words @@ %s"
        assert eventually(lambda: deployment.sql(indexed, ["turn <-> 0"]))[0] == (CHAT,)
        (queued,) = client.runs.list(QUEUED)
        assert len(client.runs.join(QUEUED, queued["run_id"])["log"]) == 3
        resumed = client.runs.wait(PAUSED, "approval", command={"resume": "yes"})
        assert resumed["outcome"] == "pay -> yes"
        assert len(client.runs.wait(CHAT, CHAT, input={"messages": ["more"]})["messages"]) == 8
