"""Warm start time and idle memory of `agentserver dev`, serving the example agent.

python -m bench.dev
"""

import statistics
import time

import psutil

from tests.dev.projects import example_project
from tests.harness import session
from tests.harness.dev import Dev, descendants

WARM_STARTS = 3


def start(project):
    """Seconds until ready, and the proportional set size of all its processes in MB."""
    started = time.perf_counter()
    with Dev(project) as dev:
        dev.wait_until_ready()
        seconds = time.perf_counter() - started
        time.sleep(5)
        family = [psutil.Process(dev.pid), *descendants(dev)]
        return seconds, sum(each.memory_full_info().pss for each in family) / 1e6


def main():
    with session.running():
        project = example_project()
        start(project)  # The first one makes the database.
        seconds, megabytes = zip(*(start(project) for _ in range(WARM_STARTS)), strict=True)
    print(f"warm start {statistics.median(seconds):.1f} s, idle {max(megabytes):.0f} MB")


if __name__ == "__main__":
    main()
