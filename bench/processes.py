"""What a worker's processes gain, and how soon the runs of one that dies go on.

Run it as `python -m bench.processes`, on a machine with at least two idle cores.
"""

import argparse
import os
import signal
import statistics
import time
from pathlib import Path

import psutil

from tests.harness import Deployment, eventually, scratch_dir, session
from tests.providers.mock import MockProvider

CONFIG = Path(__file__).parent / "apps/processes/langgraph.json"
INPUTS = {"waits": {}, "agent": {"messages": [{"role": "user", "content": "weather Oslo"}]}}

_WARM_UP_SECONDS = 15
_SPAN = """
    SELECT extract(epoch FROM max(ended_at) - min(started_at))::float FROM runs_run
    WHERE run_id = ANY(%s::uuid[])
"""
_CLAIMED_AGAIN = """
    SELECT extract(epoch FROM max(at))::float FROM runs_transition
    WHERE run_id = ANY(%s::uuid[]) AND status = 'running'
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["cores", "deaths"], help="cores or deaths")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--runs", type=int, default=40, help="that compute, in each round")
    parser.add_argument("--victims", type=int, default=6, help="runs in the process that dies")
    options = parser.parse_args()
    with session.running(), MockProvider() as provider:
        notes = scratch_dir()
        env = {"BENCH_NOTES": notes, "MOCK_PROVIDER_URL": provider.url, "NO_PROXY": "127.0.0.1"}
        with Deployment(CONFIG, env) as deployment:
            deployment.start_api()
            if "cores" in options.parts:
                _cores(deployment, options)
            for graph in INPUTS if "deaths" in options.parts else ():
                _deaths(deployment, notes, graph, options)
    print(f"load average: {os.getloadavg()[0]:.1f}")


def _cores(deployment: Deployment, options: argparse.Namespace) -> None:
    rates: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(options.rounds):
        for processes, of_size in rates.items():
            flags = ["--processes", str(processes), "--graphs", "computes"]
            with deployment.start_worker(args=flags) as worker:
                _runs_a_second(deployment, 2 * processes)
                before = _cpu_seconds(worker.executors())
                of_size.append(_runs_a_second(deployment, options.runs))
                after = _cpu_seconds(worker.executors())
            # On a busy machine, this still shows whether the work was shared evenly.
            spent = " + ".join(f"{b - a:.1f}" for a, b in zip(before, after, strict=True))
            print(f"{of_size[-1]:.2f} runs a second, for {spent} s of CPU")
    one, two = (statistics.median(each) for each in rates.values())
    print(f"runs a second that compute: {one:.2f} on one process, {two:.2f} on two")
    print(f"two processes / one: {two / one:.2f}")


def _cpu_seconds(pids: list[int]) -> list[float]:
    return [sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids]


def _runs_a_second(deployment: Deployment, count: int) -> float:
    client = deployment.client(timeout=600)
    runs = [_start(client, "computes", {}) for _ in range(count)]
    for run in runs:
        assert client.runs.join(run["thread_id"], run["run_id"])["total"]
    return count / deployment.sql(_SPAN, [[run["run_id"] for run in runs]])[0][0]


def _deaths(deployment: Deployment, notes: Path, graph: str, options: argparse.Namespace) -> None:
    with deployment.start_worker(args=["--graphs", graph]) as worker:
        time.sleep(_WARM_UP_SECONDS)  # The fork server imports the project's libraries meanwhile.
        rounds = []
        for _ in range(options.rounds):
            eventually(lambda: len(worker.executors()) == 1)
            rounds.append(_one_death(deployment, notes, graph, options.victims, worker.executors))
    claimed, first, last = (statistics.median(each) for each in zip(*rounds, strict=True))
    print(
        f"{graph}: after the death of a process with {options.victims} runs, all are running again "
        f"in {claimed:.2f} s. The first is back in its node in {first:.2f} s, and the last in "
        f"{last:.2f} s (at most {max(each[2] for each in rounds):.2f} s)"
    )


def _one_death(deployment, notes, graph, victims, executors) -> tuple[float, float, float]:
    client = deployment.client()
    runs = [_start(client, graph, INPUTS[graph]) for _ in range(victims)]
    paths = [notes / run["thread_id"] for run in runs]

    def starts(count: int) -> list[float]:
        found = [path.read_text().split() if path.exists() else [] for path in paths]
        return [float(each[-1]) for each in found] if min(map(len, found)) == count else []

    eventually(lambda: starts(1))
    time.sleep(1)  # For their checkpoints to be stored.
    (pid,), died = executors(), time.time()
    os.kill(pid, signal.SIGKILL)
    again = eventually(lambda: starts(2))
    ((claimed,),) = deployment.sql(_CLAIMED_AGAIN, [[run["run_id"] for run in runs]])
    for run, path in zip(runs, paths, strict=True):
        path.with_suffix(".released").touch()
        assert "__error__" not in (client.runs.join(run["thread_id"], run["run_id"]) or {})
    return claimed - died, min(again) - died, max(again) - died


def _start(client, graph: str, given: dict) -> dict:
    return client.runs.create(client.threads.create()["thread_id"], graph, input=given)


if __name__ == "__main__":
    main()
