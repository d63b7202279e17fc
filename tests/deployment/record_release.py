"""Records what this version stores and serves, for test_releases.py to hold later ones to.

python -m tests.deployment.record_release
"""

import json
import subprocess
from pathlib import Path

from agentserver import __version__
from agentserver.embedded.programs import program
from tests.harness import Deployment, session

RELEASES = Path(__file__).parent / "releases"
CHAT, PAUSED, QUEUED = (f"00000000-0000-4000-8000-00000000000{number}" for number in (1, 2, 3))


def operations(deployment):
    paths = deployment.http().get("/openapi.json").json()["paths"]
    return sorted(f"{method.upper()} {path}" for path in paths for method in paths[path])


def readings(client):
    return {
        "threads": [client.threads.get(thread_id) for thread_id in (CHAT, PAUSED)],
        "state": client.threads.get_state(PAUSED),
        "past state": client.threads.get_history(CHAT, limit=4)[-1],
        "runs": (runs := client.runs.list(PAUSED)),
        "steps": client.http.get(f"/threads/{PAUSED}/runs/{runs[0]['run_id']}/steps"),
        "versions": client.assistants.get_versions(CHAT),
        "crons": client.crons.search(),
        "item": client.store.get_item(["people", "é"], "taste"),
    }


def fill(deployment):
    client, worker = deployment.client(), deployment.start_worker()
    for thread_id in (CHAT, PAUSED, QUEUED):
        client.threads.create(thread_id=thread_id, metadata={"team": "é"})
    client.assistants.create("echo", assistant_id=CHAT, name="First")
    client.assistants.update(CHAT, name="Second", context={"tone": "dry"})
    for turn in range(3):  # Long enough that the thread's values fill a page.
        client.runs.wait(CHAT, CHAT, input={"messages": [f"turn {turn} " * 120]})
    client.runs.wait(PAUSED, "approval", input={"request": "pay"})
    client.crons.create("echo", schedule="0 0 1 1 *", input={"messages": ["hi"]}, enabled=False)
    client.store.put_item(["people", "é"], "taste", {"likes": ["tea", 1.5]})
    worker.kill()
    client.runs.create(QUEUED, "steps", input={})
    return client


def main():
    with session.running(), Deployment() as deployment:
        deployment.start_api()
        served = {"operations": operations(deployment), "readings": readings(fill(deployment))}
        private = [f"--exclude-table-data={name}" for name in ("core_secret", "runs_workerprocess")]
        dump = [program("pg_dump"), "--no-owner", *private, deployment.database_uri]
        subprocess.run([*dump, "--file", RELEASES / f"{__version__}.sql"], check=True)
    (RELEASES / f"{__version__}.json").write_text(json.dumps(served, indent=1) + "\n")


if __name__ == "__main__":
    main()
