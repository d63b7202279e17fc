"""What sharing a server costs and gives: a claim under a large backlog, and a newcomer's wait.

python -m bench.fairness [--pending 100000]
"""

import argparse
import json
import statistics
import time
from pathlib import Path

from bench.growth import ECHO, clone, new_thread
from tests.harness import Deployment, scratch_dir, session

APP = Path(__file__).parent / "fairness_app/langgraph.json"
_LIMITS = {"group": {"max_running": 5}, "graph": {"max_running": 50}}

_CLAIMS = """
import statistics, time
from agentserver import db
from runs import claiming, lifecycle
from runs.audit import Reason
db.use_on_this_thread(shared=False)
claimer, samples = claiming.Claimer("bench", ["echo"]), []
for _ in range(80):
    started = time.perf_counter()
    (claim,) = claimer.claim(1)
    samples.append(time.perf_counter() - started)
    lifecycle.finish(claim.run, lifecycle.Outcome("success", Reason("worker")))
print(statistics.median(samples) * 1000)
"""


_PAGES = """
    SELECT sum(shared_blks_hit + shared_blks_read) / 80 FROM pg_stat_statements
    WHERE query LIKE '%runs_claimcounter%' OR query LIKE '%WITH claim (%'
"""


def claim_cost(pending, groups, paused=False, limits=None):
    """A claim's milliseconds and database pages.

    With `paused`, all runs but the newest hundred are in a paused group.
    """
    config = json.loads(APP.read_text()) | {"limits": limits, "dependencies": [str(APP.parent)]}
    config["graphs"] = {"echo": f"{APP.parent}/graphs.py:graph"}
    del config["auth"]
    (path := scratch_dir() / "langgraph.json").write_text(json.dumps(config))
    with Deployment(path, private_services=True) as deployment:
        deployment.sql("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
        deployment.postgres.restart()
        deployment.sql("CREATE EXTENSION pg_stat_statements")
        deployment.start_api()
        http = deployment.http()
        http.post(f"/threads/{(model := new_thread(http))}/runs", json=ECHO)
        # The planner is left believing that the queue is empty, as it does after a burst.
        deployment.sql("ALTER TABLE threads_thread SET (autovacuum_enabled = false)")
        thread, run, group = "md5('t' || n)::uuid", "md5('r' || n)::uuid", f"'g' || n % {groups}"
        if paused:
            group = f"CASE WHEN n < {pending - 100} THEN 'paused' ELSE {group} END"
            deployment.sql("INSERT INTO runs_pause VALUES (1, 'group', 'paused', '', now())")
        rows = f"thread_id = '{model}'", range(pending)
        due = "now() - interval '1 h' + n * interval '1 ms'"
        lane = {"next_run_id": run, "next_group": group, "ready_at": due}
        clone(deployment, "threads_thread", *rows, thread_id=thread, **lane)
        clone(deployment, "runs_run", *rows, thread_id=thread, run_id=run, fairness_group=group)
        printed = deployment.manage("shell", "--no-imports", "-c", _CLAIMS).stdout
        return float(printed.split()[-1]), float(deployment.sql(_PAGES)[0][0])


def newcomer():
    """Seconds that a run waits behind another user's 500, and how many of those start first."""
    with Deployment(APP) as deployment:
        deployment.start(jobs=10)
        heavy, waits, passed = deployment.http(headers={"x-user": "heavy"}), [], []
        heavy.post("/runs/batch", json=[{"assistant_id": "echo", "input": {"seconds": 2}}] * 500)
        for number in range(10):
            light = deployment.http(headers={"x-user": f"light{number}"})
            light.post("/runs/wait", json={"assistant_id": "echo", "input": {"seconds": 0}})
            time.sleep(0.37)
        for wait, ahead in deployment.sql(_WAITS):
            waits.append(float(wait))
            passed.append(ahead)
        return statistics.median(waits), max(waits), max(passed)


# A claim that had surveyed the queue just before the run came is not counted as passing it.
_WAITS = """
    SELECT extract(epoch FROM started_at - created_at), (
        SELECT count(*) FROM runs_run heavy WHERE user_id = 'heavy'
            AND started_at > light.created_at + interval '50 ms' AND started_at < light.started_at
    ) FROM runs_run light WHERE user_id LIKE 'light%'
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pending", type=int, default=100_000)
    pending = parser.parse_args().pending
    with session.running():
        base = claim_cost(100, 1)
        print(f"{'A claim of one run':<52}{'ms':>8}{'ratio':>8}{'pages':>8}")
        for label, figure in (
            ("100 pending, 1 group", lambda: base),
            (f"{pending:,} pending, 1 group", lambda: claim_cost(pending, 1)),
            (f"{pending:,} pending, 10,000 groups", lambda: claim_cost(pending, 10_000)),
            ("  with limits on", lambda: claim_cost(pending, 10_000, limits=_LIMITS)),
            (
                f"{pending:,} pending, all but 100 paused",
                lambda: claim_cost(pending, 1, paused=True),
            ),
        ):
            ms, pages = figure()
            print(f"  {label:<50}{ms:>8.2f}{ms / base[0]:>8.2f}{pages:>8.0f}", flush=True)
        median, longest, passed = newcomer()
        print("\nTen runs, each behind another user's 500 runs of 2 s on 10 slots")
        print(f"  waited {median:.2f} s (median), at most {longest:.2f} s")
        print(f"  and at most {passed} of that user's runs started meanwhile")


if __name__ == "__main__":
    main()
