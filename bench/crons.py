"""How long after their common due time the last of many crons has its run.

python -m bench.crons [--crons 1000] [--schedulers 1]

It starts a deployment of its own, whose worker executes the runs meanwhile. Half of the crons are
on threads and half are stateless.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor

from tests.harness import Deployment, eventually, session

TARGET_SECONDS = 10
YEARLY = {"schedule": "@yearly", "input": {"messages": ["hi"]}}


def create(client, on_thread):
    if on_thread:
        return client.crons.create_for_thread(
            client.threads.create()["thread_id"], "echo", **YEARLY
        )
    return client.crons.create("echo", **YEARLY)


def measure(deployment, count):
    client = deployment.client()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: create(client, number % 2), range(count)))
    ((due,), *_) = deployment.sql(
        "UPDATE crons_cron SET next_run_date = now() + interval '2 s' RETURNING next_run_date"
    )
    eventually(lambda: deployment.sql("SELECT count(*) FROM runs_run")[0][0] >= count, 600)
    ((seen,),) = deployment.sql("SELECT now()")
    ((runs, crons),) = deployment.sql(
        "SELECT count(*), count(DISTINCT metadata->>'cron_id') FROM runs_run"
    )
    assert runs == crons == count, f"{runs} runs for {crons} of {count} crons"
    return (seen - due).total_seconds()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crons", type=int, default=1000)
    parser.add_argument("--schedulers", type=int, default=1)
    options = parser.parse_args()
    with session.running(), Deployment() as deployment:
        deployment.start()
        for _ in range(options.schedulers - 1):
            deployment.start_scheduler()
        seconds = measure(deployment, options.crons)
    print(f"{options.crons} crons had one run each after {seconds:.1f} s (target {TARGET_SECONDS})")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
