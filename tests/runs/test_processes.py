"""A bad run fails alone: the supervisor, its processes, and who is blamed when one dies."""

import json
import os
import signal

import psutil
import pytest

from tests.harness import eventually
from tests.runs.server import APP

WHOLE = ["in", "a", "b", "c"]


def field(server, run, name):
    return server.sql(f"SELECT {name} FROM runs_run WHERE run_id = %s", [run["run_id"]])[0][0]


def starts_of_b(server, runs, count):
    eventually(lambda: all(server.notes(run).count("b") == count for run in runs))


def finish_uncharged(server, runs):
    for run in runs:
        server.release(run)
    for run in runs:
        assert server.join(run)["log"] == WHOLE
        assert field(server, run, "crashes") == 0


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_run_that_kills_its_process_fails_alone_and_its_error_says_where(bare):
    worker = bare.deployment.start_worker({"BG_JOB_MAX_RETRIES": 1})
    innocents = [bare.start_into_b() for _ in range(3)]
    poison = bare.start_into_b("crash once released", "nested_steps")
    bare.release(poison)

    assert bare.join(poison)["__error__"] == {
        "error": "RunsExceededMaxAttempts",
        "message": "The run lost its worker 2 times, and is not tried again. "
        "Its process ended with signal 11 (SIGSEGV) in node 'inner/b'.",
    }
    assert bare.notes(poison).count("b") == 3  # Once in company, which is not counted.
    starts_of_b(bare, innocents, 2)
    assert len({field(bare, run, "worker") for run in innocents}) == 3
    assert bare.join(bare.start())["log"] == WHOLE
    finish_uncharged(bare, innocents)
    assert [bare.notes(run) for run in innocents] == [["a", "b", "b", "c"]] * 3
    eventually(lambda: len(worker.executors()) == 1)
    assert worker.log.count("worker is ready") == 1


def test_a_run_that_holds_the_gil_costs_no_lease_until_it_defies_a_cancel(bare):
    short = {"AGENTSERVER_LEASE_SECONDS": 3}
    bare.deployment.start_scheduler(short, wait=False)
    worker = bare.deployment.start_worker(short)
    bare.deployment.processes[-2].wait_until_ready()
    neighbour = bare.start_into_b()

    # The worst moment: another run is inside the transaction that ends it.
    ending = bare.start(metadata={"ends_as_the_gil_is_held": True})
    eventually(lambda: "ending" in bare.notes(ending))
    ((began,),) = bare.sql("SELECT now()")
    outlasted = "SELECT min(expires_at) > %s + interval '8 seconds' FROM runs_lease"
    eventually(lambda: bare.sql(outlasted, [began])[0][0])
    bare.release(ending)
    assert bare.join(ending)["log"] == WHOLE
    assert [field(bare, run, "attempt") for run in (neighbour, ending)] == [1, 1]

    (before,) = worker.executors()
    hog = bare.start_into_b("hold the GIL", "sync_steps")
    bare.cancel(hog, wait=True)
    assert (bare.status(hog), bare.thread_of(hog)["values"]["log"]) == ("interrupted", ["in", "a"])
    assert is_gone(before)
    finish_uncharged(bare, [neighbour])
    assert not field(bare, neighbour, "suspect")


def test_code_that_will_not_end_costs_its_neighbours_no_retry(bare):
    worker = bare.deployment.start_worker({"AGENTSERVER_STALL_SECONDS": 4})
    (first,) = worker.executors()
    neighbour, cancelled = bare.start_into_b(), bare.start_into_b("block", "sync_steps")
    bare.cancel(cancelled, wait=True)

    # The cancelled node goes on in its thread. Its process is replaced, and no step is cut.
    worker.wait_for_log(f"still executes code of run {cancelled['run_id']}")
    second = bare.start("name the process")
    bare.release(second)
    assert bare.join(second)["log"][2] != first
    finish_uncharged(bare, [neighbour])
    assert bare.notes(neighbour) == ["a", "b", "c"]

    # A node that blocks the loop is moved to a process of its own, where it may.
    neighbour, blocker = bare.start_into_b(), bare.start_into_b("block")
    starts_of_b(bare, [neighbour, blocker], 2)
    finish_uncharged(bare, [neighbour])
    finish_uncharged(bare, [blocker])
    eventually(lambda: is_gone(first))


def test_a_process_past_the_memory_limit_is_replaced_and_a_run_that_never_fits_ends(bare):
    limits = {"AGENTSERVER_MAX_MEMORY_MB": 400, "BG_JOB_MAX_RETRIES": 0}
    worker = bare.deployment.start_worker(limits)
    (first,) = worker.executors()
    neighbour = bare.start_into_b()
    room = 400 - psutil.Process(first).memory_info().rss // 2**20
    leaking = bare.start_into_b(f"hoard {room + 30}", "sync_steps")
    worker.wait_for_log("so it hands its runs back")
    eventually(lambda: len(worker.executors()) == 2)
    finish_uncharged(bare, [neighbour, leaking])
    assert bare.notes(neighbour) == bare.notes(leaking) == ["a", "b", "c"]
    eventually(lambda: is_gone(first))

    neighbour = bare.start_into_b()
    message = bare.join(bare.start("hoard 600", "sync_steps"))["__error__"]["message"]
    assert message.endswith("over the limit of 400 MB (AGENTSERVER_MAX_MEMORY_MB) in node 'b'.")
    finish_uncharged(bare, [neighbour])


def test_processes_share_the_slots_and_the_graphs_and_die_with_their_supervisor(bare):
    worker = bare.deployment.start_worker(jobs=3, args=["--processes", "2", "--graphs", "steps"])
    pids = worker.executors()
    other_graph = bare.start(graph="line")
    runs = [bare.start_into_b("name the process") for _ in range(3)]
    extra = bare.start()
    heartbeats = "SELECT sum(slots), sum(active), min(graphs::text) FROM runs_workerprocess"
    heartbeats += " WHERE pid = ANY(%s)"
    eventually(lambda: bare.sql(heartbeats, [pids]) == [(3, 3, '["steps"]')])
    assert bare.status(extra) == "pending"
    for run in runs:
        bare.release(run)
    assert sorted({bare.join(run)["log"][2] for run in runs}) == pids
    assert (bare.join(extra)["log"], bare.status(other_graph)) == (WHOLE, "pending")

    bare.start_into_b("hold the GIL")
    os.kill(worker.pid, signal.SIGKILL)  # Not `kill`, which clears up what is left.
    eventually(lambda: all(map(is_gone, pids)))


def test_one_slot_stays_serial_and_a_suspect_may_wait_for_a_suspect(bare):
    env = {"BG_JOB_MAX_RETRIES": 1, "AGENTSERVER_MAX_SUSPECTS": 1}
    worker = bare.deployment.start_worker(env, jobs=1)
    suspect = bare.start_into_b()
    os.kill(*worker.executors(), signal.SIGKILL)
    starts_of_b(bare, [suspect], 2)
    following = bare.start()
    eventually(lambda: len(worker.executors()) == 2)
    bare.release(suspect)
    bare.join(following)
    assert field(bare, following, "started_at") >= field(bare, suspect, "ended_at")

    parent = bare.start("wait for a poisonous child")
    assert bare.join(parent)["log"] == ["in", "a", "RunsExceededMaxAttempts", "c"]
    assert field(bare, parent, "crashes") == 0


@pytest.mark.parametrize("processes", ["1", "0"], ids=["supervised", "unsupervised"])
def test_runs_that_keep_losing_their_machine_are_charged_only_once_they_are_apart(bare, processes):
    bare.deployment.start_worker({"BG_JOB_MAX_RETRIES": 0}, args=["--processes", processes])
    runs = [bare.start_into_b(), bare.start_into_b()]
    bare.let_leases_lapse()
    starts_of_b(bare, runs, 2)
    assert not any(field(bare, run, "suspect") for run in runs)

    bare.let_leases_lapse()
    (poison,) = eventually(lambda: [run for run in runs if bare.notes(run).count("b") == 3])
    (innocent,) = (run for run in runs if run is not poison)
    bystander = bare.start_into_b()
    assert bare.status(innocent) == "pending"

    bare.let_leases_lapse()
    assert bare.join(poison)["__error__"]["error"] == "RunsExceededMaxAttempts"
    finish_uncharged(bare, [innocent, bystander])


def test_a_graph_that_cannot_load_stops_the_worker_with_one_message(bare, tmp_path):
    graphs = {"steps": f"{APP.parent}/graphs.py:steps", "broken": "./broken.py:graph"}
    config = tmp_path / "langgraph.json"
    config.write_text(json.dumps({"graphs": graphs, "dependencies": [str(APP.parent)]}))
    (tmp_path / "broken.py").write_text("raise RuntimeError('no model key')")

    def start(*args):
        return bare.deployment.start_worker({"AGENTSERVER_CONFIG": config}, wait=False, args=args)

    broken, unknown = start("--processes", "2"), start("--graphs", "steps,stpes")
    without_it = start("--graphs", "steps")

    assert (broken.wait(180), unknown.wait(180)) == (1, 1)
    assert broken.log.count("RuntimeError: no model key") == 1 and "ready" not in broken.log
    assert "there is no graph 'stpes'. The project has: steps, broken" in unknown.log
    without_it.wait_until_ready()
    assert bare.join(bare.start())["log"] == WHOLE
