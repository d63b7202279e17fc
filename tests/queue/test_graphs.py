"""Workers that do not have the same graphs."""

import json

from tests.console.support import Staff, add_staff
from tests.harness import scratch_dir
from tests.queue.conftest import APP


def test_a_worker_leaves_the_graphs_that_it_lacks_to_another(queue):
    deployment, older = queue.deployment, scratch_dir() / "langgraph.json"
    config = {"dependencies": [str(APP.parent)], "graphs": {"work": "jobs:work"}}
    older.write_text(json.dumps(config | {"auth": {"path": "jobs:auth"}}))
    add_staff(deployment, "omar", "Operator")
    staff = Staff(deployment, "omar")

    with deployment.start_worker({"AGENTSERVER_CONFIG": older}):
        new = [queue.start("new", graph="capped") for _ in range(3)]
        queue.join(queue.start("old"))

        assert queue.started() == ["old"]
        assert "No live worker has the graph capped." in staff.read(f"runs/run/{new[0]['run_id']}/")
        assert "capped no worker 0 2 3" in staff.read("queue/")
        assert 'queue_unserved_runs{graph="capped"} 3' in deployment.http().get("/metrics").text

        with queue.workers(2):
            new += [queue.start("new", graph="capped") for _ in range(8)]
            assert [queue.join(run)["name"] for run in new] == ["new"] * 11
