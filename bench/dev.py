"""Warm start time, idle memory and reload time of `agentserver dev`, serving the example agent.

    python -m bench.dev [flags for dev]

- A start lasts from the command until `dev` says that it is ready. The database already exists.
- Memory is the sum of the proportional set sizes (PSS) of `dev` and all its descendants, PostgreSQL
  and Valkey included, five seconds after the start. A page that several of them share counts once.
  One that other programs share too counts only in part, so measure on a quiet machine.
- A reload lasts from saving the graph's file until a run has ended with the edited answer. That
  includes the 0.4 s in which the example's scripted model speaks.
"""

import statistics
import sys
import time

import psutil

from tests.dev.projects import example_project
from tests.harness import session
from tests.harness.dev import Dev, descendants

WARM_STARTS = 3
EDITS_PER_START = 3
QUESTION = {"messages": [{"role": "user", "content": "Where is order 42?"}]}


def megabytes(dev):
    family = [psutil.Process(dev.pid), *descendants(dev)]
    return sum(each.memory_full_info().pss for each in family) / 1e6


def reload_seconds(dev, file, source, edit):
    item = f"teapot number {edit}"
    started = time.perf_counter()
    file.write_text(source.replace("a teapot", item))
    with dev.wait_until_ready(count=edit + 1).client() as client:
        answer = client.runs.wait(None, "agent", input=QUESTION)
    assert item in answer["messages"][-1]["content"]
    return time.perf_counter() - started


def measure(project, source):
    """Seconds until ready, MB when idle, and the seconds of each reload."""
    started = time.perf_counter()
    with Dev(project, *sys.argv[1:]) as dev:
        dev.wait_until_ready()
        seconds = time.perf_counter() - started
        time.sleep(5)
        idle, reloads = megabytes(dev), []
        for edit in range(1, EDITS_PER_START + 1):
            reloads.append(reload_seconds(dev, project / "agent.py", source, edit))
            time.sleep(edit / EDITS_PER_START)  # Stopping waits on polls that last a second.
        return seconds, idle, reloads


def main():
    with session.running():
        project = example_project()
        source = (project / "agent.py").read_text()
        with Dev(project) as first:  # It makes the database.
            first.wait_until_ready()
        starts, idle, reloads = zip(
            *(measure(project, source) for _ in range(WARM_STARTS)), strict=True
        )
    reloads = [seconds for each in reloads for seconds in each]
    print(f"warm start {statistics.median(starts):.1f} s (median of {len(starts)})")
    print(f"idle {max(idle):.0f} MB (PSS of all processes, most of {len(idle)})")
    print(
        f"edit to edited answer {statistics.median(reloads):.1f} s "
        f"(median of {len(reloads)}, longest {max(reloads):.1f} s)"
    )


if __name__ == "__main__":
    main()
