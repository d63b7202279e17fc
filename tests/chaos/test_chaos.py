import os
from contextlib import closing
from random import Random

import pytest

from tests.chaos import checker
from tests.chaos.clients import Accepted, Client, Event
from tests.chaos.cluster import FAULTS, QUICK_RECOVERY, deployed
from tests.chaos.trial import trial
from tests.harness import eventually

SEED = int(os.environ.get("CHAOS_SEED", "1"))


def test_no_fault_loses_doubles_or_strands_a_run():
    report = trial(SEED, runs=300, faults=len(FAULTS), clients=12, tell=print)

    assert report.violations == []
    assert report.resumptions
    assert any(peak == limit for peak, limit in report.peaks_and_limits.values())


def test_the_checker_fails_when_the_fence_is_taken_out():
    with deployed(QUICK_RECOVERY | {"CHAOS_NO_STOPPING": 1}) as deployment:
        api = deployment.start_api(wait=False)
        fenced, on_fenced = _asleep_in_a_run(deployment, api, {})
        unfenced, on_unfenced = _asleep_in_a_run(deployment, api, {"CHAOS_NO_FENCE": 1})
        deployment.start_worker()
        for client in (on_fenced, on_unfenced):
            with closing(client):
                client.follow(client.threads[client.thread_id][0])
                client.wait()
        deployment.journal.with_name("release").touch()
        for worker in (fenced, unfenced):
            worker.resume()
            worker.terminate()  # It ends the step that it is in, and tries to store it.
            worker.wait(120)

        found = checker.violations(deployment, api.url, on_fenced.threads | on_unfenced.threads)

    assert all(on_unfenced.thread_id in violation for violation in found)
    assert any("two writers forked its history" in violation for violation in found)
    assert any("not applied once and in order" in violation for violation in found)


def _asleep_in_a_run(deployment, api, env):
    # With one slot it takes nothing else, and its lease lasts until the test ends it.
    worker = deployment.start_worker({**env, "AGENTSERVER_LEASE_SECONDS": 3600}, jobs=1)
    api.wait_until_ready()
    client = Client(lambda: [api.url] * 2, Random(str(env)))
    client.open_thread()
    run = client.send(held=True, durability="sync")
    eventually(lambda: f'"{run.run_id}", "node": "two"' in deployment.journal.read_text())
    worker.pause()
    deployment.sql("UPDATE runs_lease SET attempt = 0, expires_at = now()")
    return worker, client


def _begins(epoch, attempt):
    return Event((epoch, 1), "metadata", {"attempt": attempt})


def _step(epoch, number):
    return Event((epoch, number), "custom", "turn one")


GAP = Event(None, "gap", {})


@pytest.mark.parametrize(
    ("events", "fault"),
    [
        ([_begins(5, 1), GAP, _begins(9, 2), _step(9, 2)], None),
        ([_begins(5, 1), GAP], None),
        ([_begins(5, 1), _begins(9, 2), _step(9, 2)], "a silent gap before (9, 1)"),
        ([_begins(9, 2), _step(9, 2)], "a silent gap before (9, 1)"),
        ([_begins(5, 1), _step(5, 3), GAP], "a silent gap before (5, 3)"),
        ([GAP, _begins(9, 2)], "a silent gap at the end, which is (9, 2)"),
        ([GAP, _step(9, 2), GAP, _step(9, 2)], "an error or a duplicate at (9, 2)"),
    ],
)
def test_the_checker_tells_a_named_gap_from_a_silent_one(events, fault):
    run = Accepted("run", ["turn one"], events=events)

    assert next(checker.stream_faults(run, (9, 2), crashed={1}), None) == fault
