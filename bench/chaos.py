"""The long form of tests/chaos, and two recovery times. Run it as `python -m bench.chaos`."""

import argparse
import statistics
import sys
import time
from contextlib import closing
from random import Random

from tests.chaos.clients import Client
from tests.chaos.cluster import TYPESCRIPT_CONFIG, TYPESCRIPT_FAULTS, Cluster, deployed
from tests.chaos.trial import trial
from tests.harness import eventually, session

_STARTED = """
    SELECT extract(epoch FROM at)::float FROM runs_transition
    WHERE run_id = %s AND status = 'running' AND attempt = %s
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=10_000, help="0 skips the trial")
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--clients", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=5, help="of each recovery time; 0 skips them")
    parser.add_argument("--typescript", action="store_true", help="and kill Node processes too")
    options = parser.parse_args()
    with session.running():
        violations = _long_trial(options) if options.runs else []
        if options.rounds:
            _recovery_times(options.seed, options.rounds)
    return 1 if violations else 0


def _long_trial(options: argparse.Namespace) -> list[str]:
    began = time.monotonic()
    in_node = (
        {"config": TYPESCRIPT_CONFIG, "kinds": TYPESCRIPT_FAULTS} if options.typescript else {}
    )
    report = trial(options.seed, options.runs, options.faults, options.clients, print, **in_node)
    for violation in report.violations:
        print(violation)
    figures = vars(report) | {"violations": len(report.violations)}
    for name, value in (figures | {"seconds": round(time.monotonic() - began)}).items():
        print(f"{name}: {value}")
    return report.violations


def _recovery_times(seed: int, rounds: int) -> None:
    with deployed({}) as deployment:
        cluster = Cluster(deployment, Random(seed))
        with closing(Client(cluster.urls, Random(seed))) as client:
            for measure in (_killed_worker_to_running_again, _empty_redis_to_queue_moving):
                seconds = [measure(cluster, client) for _ in range(rounds)]
                median, most = statistics.median(seconds), max(seconds)
                print(f"{measure.__name__[1:]}: median {median:.2f} s, most {most:.2f} s")


def _killed_worker_to_running_again(cluster: Cluster, client: Client) -> float:
    client.open_thread()
    run = client.send(held=True)
    (worker,) = eventually(lambda: [w for w in cluster.workers if run.run_id in cluster.runs_of(w)])
    killed = time.time()
    worker.kill()
    seconds = _started(cluster, run.run_id, attempt=2) - killed
    cluster.workers[cluster.workers.index(worker)] = cluster.deployment.start_worker()
    return seconds


def _empty_redis_to_queue_moving(cluster: Cluster, client: Client) -> float:
    """From Redis answering again to the start of a run that is sent at that moment."""
    client.open_thread()
    cluster.restart_redis()
    back = time.time()
    return _started(cluster, client.send().run_id, attempt=1) - back


def _started(cluster: Cluster, run_id: str, attempt: int) -> float:
    return eventually(lambda: cluster.deployment.sql(_STARTED, [run_id, attempt]))[0][0]


if __name__ == "__main__":
    sys.exit(main())
