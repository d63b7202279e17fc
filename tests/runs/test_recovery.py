"""Workers that die, stall or are told to stop. Each test starts its own."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import eventually
from tests.runs.server import serving, without_keep_alives

WHOLE = ["in", "a", "b", "c"]


def test_a_killed_workers_run_goes_on_from_its_checkpoint_and_the_queue_follows(bare):
    worker = bare.deployment.start_worker()
    first = bare.start_into_b()
    second = bare.start(thread_id=first["thread_id"], say="next")
    doomed, erased = bare.start_into_b(), bare.start_into_b()
    stored = bare.state(first)["checkpoint_id"]
    worker.kill()

    with ThreadPoolExecutor() as pool:
        cancels = [
            pool.submit(bare.cancel, doomed, wait=True),
            pool.submit(bare.cancel, erased, wait=True, action="rollback"),
        ]
        eventually(lambda: all(("cancelling", "user") in bare.trail(r) for r in (doomed, erased)))
        bare.let_leases_lapse()
        assert [cancel.result() for cancel in cancels] == [None, None]  # With no worker at all.
    assert (bare.status(doomed), bare.thread_of(doomed)["values"]["log"]) == (
        "interrupted",
        ["in", "a"],
    )
    assert (bare.state(erased)["values"], bare.thread_of(erased)["status"]) == ({}, "idle")

    bare.release(first)
    bare.deployment.start_worker()
    assert bare.join(second)["log"] == [*WHOLE, "next", "a", "b", "c"]
    assert bare.notes(first) == ["a", "b", "b", "c", "a", "b", "c"]
    assert bare.thread_of(first)["status"] == "idle"
    assert bare.trail(first, "status, cause, attempt, checkpoint_id")[2:4] == [
        ("pending", "lost_lease", 1, stored),
        ("running", "worker", 2, stored),
    ]
    assert bare.notes(doomed) == bare.notes(erased) == ["a", "b"]
    assert bare.join(bare.start(thread_id=doomed["thread_id"]))["log"] == ["in", "a", *WHOLE]


def test_a_worker_that_wakes_after_losing_its_lease_writes_nothing(bare):
    sleeper = bare.deployment.start_worker()
    run = bare.start_into_b("block", "sync_steps", stream_mode="updates")
    sleeper.pause()
    bare.let_leases_lapse()
    bare.release(run)
    bare.deployment.start_worker()
    assert bare.join(run)["log"] == WHOLE

    def all_there_is():
        path = f"/threads/{run['thread_id']}/runs/{run['run_id']}/stream"
        events = without_keep_alives(bare.http.get(path, headers={"Last-Event-ID": "-1"}))
        writes = bare.sql("SELECT * FROM checkpoints_write ORDER BY id")
        return events, writes, bare.trail(run), bare.state(run), bare.thread_of(run)

    before = all_there_is()
    sleeper.resume()
    sleeper.terminate()
    assert sleeper.wait() == 0
    assert all_there_is() == before


def test_leases_are_renewed_while_nodes_block(bare):
    bare.deployment.start_worker()
    in_a_thread = bare.start_into_b("block", "sync_steps")
    for options in ({"do": "block"}, {"metadata": {"blocks_the_loop_at_its_claim": True}}):
        on_the_loop = bare.start(**options)
        eventually(lambda run=on_the_loop: bare.status(run) == "running")
        for _ in range(3):
            ((latest,),) = bare.sql("SELECT max(expires_at) FROM runs_lease")
            renewed = "SELECT count(*) = 2 FROM runs_lease WHERE expires_at > %s"
            eventually(lambda query=renewed, since=latest: bare.sql(query, [since])[0][0])
        bare.release(on_the_loop)
        assert bare.join(on_the_loop)["log"] == WHOLE
        assert bare.notes(on_the_loop) == ["a", "b", "c"]
    bare.release(in_a_thread)
    assert bare.join(in_a_thread)["log"] == WHOLE


@pytest.mark.parametrize(
    ("poison", "kept", "where"),
    [
        ({"do": "kill the worker"}, ["in", "a"], "in node 'b'"),
        (
            {"graph": "made", "config": {"configurable": {"factory": "kill the process"}}},
            [],
            "outside any node",
        ),
    ],
    ids=["node", "factory"],
)
def test_a_run_that_kills_its_workers_ends_in_error_after_the_retries(bare, poison, kept, where):
    run = bare.start(**poison)
    following = bare.start(thread_id=run["thread_id"])
    worker = bare.deployment.start_worker({"BG_JOB_MAX_RETRIES": 1})

    error = bare.join(run)["__error__"]
    assert error["error"] == "RunsExceededMaxAttempts"
    assert error["message"].endswith(f"Its process ended with exit code 1 {where}.")
    assert bare.trail(run, "status, cause, attempt")[-1] == ("error", "lost_lease", 2)
    assert bare.join(following)["log"] == kept + WHOLE
    assert worker.running


def test_a_run_that_cannot_be_settled_holds_up_no_other(bare):
    worker = bare.deployment.start_worker()
    stuck = bare.start_into_b(metadata={"refuses_to_end": "always"})
    awkward = bare.start_into_b(metadata={"refuses_to_end": "with its state"})
    plain = bare.start_into_b()
    bare.sql("UPDATE runs_run SET worker = run_id")  # As if each had been alone.
    bare.crash(worker)
    bare.sql(
        "UPDATE runs_lease SET expires_at = now() - interval '1 hour' WHERE run_id = %s",
        [stuck["run_id"]],
    )
    bare.deployment.start_worker({"BG_JOB_MAX_RETRIES": 0})

    for run in (awkward, plain):
        assert bare.join(run)["__error__"]["error"] == "RunsExceededMaxAttempts"
    assert (bare.thread_of(plain)["status"], bare.thread_of(plain)["values"]["log"]) == (
        "error",
        ["in", "a"],
    )


def test_a_run_past_its_time_ends_as_timeout_and_frees_its_thread(bare):
    limits = {"BG_JOB_TIMEOUT_SECS": 3, "AGENTSERVER_LEASE_SECONDS": 6, "BG_JOB_MAX_RETRIES": 99}
    bare.deployment.start_worker(limits)
    runs = [bare.start("wait"), bare.start("block", "sync_steps"), bare.start("ignore cancels")]

    for run in runs:
        assert bare.join(run)["__error__"]["error"] == "TimeoutError"
        assert bare.trail(run)[-1] == ("timeout", "timeout")
        failure = "SELECT kind, node FROM run_steps_failure WHERE run_id = %s"
        assert bare.deployment.sql(failure, [run["run_id"]]) == [("TimeoutError", "b")]
        assert bare.thread_of(run)["status"] == "error"
        bare.start(thread_id=run["thread_id"], multitask_strategy="reject")


def test_a_run_that_blocks_the_loop_past_its_time_is_ended_by_another_process(bare):
    bare.deployment.start_worker({"BG_JOB_TIMEOUT_SECS": 2, "AGENTSERVER_LEASE_SECONDS": 4})
    run = bare.start(metadata={"blocks_the_loop_at_its_claim": True})
    eventually(lambda: bare.status(run) == "running")
    bare.deployment.start_scheduler()

    assert bare.join(run)["__error__"]["error"] == "TimeoutError"


def test_sigterm_lets_steps_finish_and_hands_runs_back_without_counting_a_crash(bare):
    no_retries = {"BG_JOB_MAX_RETRIES": 0}
    worker = bare.deployment.start_worker(no_retries)
    run = bare.start_into_b(stream_mode="updates")
    worker.terminate()
    worker.wait_for_log("worker is stopping")
    late = bare.start()
    bare.release(run)

    assert worker.wait() == 0
    assert (bare.status(run), bare.status(late)) == ("pending", "pending")
    assert bare.state(run)["values"]["log"] == ["in", "a", "b"]
    bare.deployment.start_worker(no_retries)
    parts = bare.client.runs.join_stream(run["thread_id"], run["run_id"], last_event_id="-1")
    assert [part.data.get("attempt") or next(iter(part.data)) for part in parts] == [
        *(1, "a", "b"),
        *(2, "c"),
    ]
    assert bare.notes(run) == ["a", "b", "c"]
    assert bare.trail(run)[2] == ("pending", "shutdown")


def test_steps_that_outlast_the_grace_period_are_cut_and_the_worker_exits(bare):
    worker = bare.deployment.start_worker({"BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS": 1})
    runs = [bare.start_into_b("wait"), bare.start_into_b("block", "sync_steps")]
    worker.terminate()

    assert worker.wait() == 0
    assert [bare.trail(run)[-1] for run in runs] == [("pending", "shutdown")] * 2
    assert bare.sql("SELECT sum(crashes) FROM runs_run") == [(0,)]
    bare.deployment.start_worker()
    for run in runs:
        bare.release(run)
        assert bare.join(run)["log"] == WHOLE


def test_a_worker_whose_clock_is_behind_waits_or_fails_by_name(bare):
    ahead, behind = (bare.deployment.start_worker(wait=False) for _ in range(2))
    ahead.wait_until_ready()
    behind.wait_until_ready().pause()

    def turn(seconds, graph="line"):
        run = bare.start(graph=graph, input={"log": [], "clock_ahead": seconds})
        bare.join(run)
        return run["thread_id"]

    in_a_subgraph, a_little, far = turn(4, "nested_questions"), turn(8), turn(3600)
    ahead.kill()
    behind.resume()

    for answer in (1, 2, 3):
        result = bare.client.runs.wait(
            in_a_subgraph, "nested_questions", command={"resume": answer}
        )
    assert result["log"] == ["a", "p=1", "q=2", "r=3", "z"]
    run = bare.start(graph="line", thread_id=a_little, input={"log": ["in"], "clock_ahead": 0})
    bare.join(run)
    assert bare.state(run)["values"]["log"] == ["a", "b", "c", *WHOLE]
    assert bare.join(bare.start(graph="line", thread_id=far))["__error__"]["error"] == (
        "ClockSkewError"
    )


def test_isolated_loops_keep_a_blocking_node_from_holding_up_other_runs(bare):
    env = {"BG_JOB_ISOLATED_LOOPS": "true", "LANGGRAPH_POSTGRES_POOL_MAX_SIZE": 1}
    worker = bare.deployment.start_worker(env, jobs=26)
    blocking, waiting = bare.start_into_b("block"), bare.start_into_b("wait")

    assert bare.join(bare.start())["log"] == WHOLE
    assert bare.join(bare.start("exit"))["__error__"]["error"] == "SystemExit"
    bare.cancel(waiting, wait=True)
    assert bare.status(waiting) == "interrupted"
    bare.release(blocking)
    assert bare.join(blocking)["log"] == WHOLE
    assert "LANGGRAPH_POSTGRES_POOL_MAX_SIZE=1 is too small for 26 slots" in worker.log


def test_one_lasting_loop_and_threads_enough_for_a_sync_node_in_every_slot(bare):
    worker = bare.deployment.start_worker(jobs=40)
    runs = [bare.start("block", "sync_steps") for _ in range(40)]
    eventually(lambda: all("b" in bare.notes(run) for run in runs))
    for run in runs:
        bare.release(run)

    thread_id = runs[0]["thread_id"]
    loops = [bare.join(bare.start("name the loop", thread_id=thread_id)) for _ in range(20)]
    assert len({result["log"][-2] for result in loops}) == 1
    assert "too small" not in worker.log


def test_runs_cancels_and_shutdown_need_no_redis():
    with serving() as server:
        deployment = server.deployment
        api, worker = deployment.start_api(wait=False), deployment.start_worker(jobs=1)
        api.wait_until_ready()
        held = server.start_into_b()
        pending = [server.start() for _ in range(3)]
        deployment.valkey.restart()
        deployment.valkey.restart()
        server.release(held)
        assert [server.join(run)["log"] for run in pending] == [WHOLE] * 3

        deployment.valkey.stop()
        cancelled = server.start_into_b()
        server.cancel(cancelled, wait=True)
        assert server.status(cancelled) == "interrupted"
        assert server.join(server.start())["log"] == WHOLE
        worker.terminate()
        assert worker.wait() == 0


def test_a_hint_alone_wakes_a_worker(bare):
    bare.deployment.start_worker({"TEST_NEVER_LOOKS": 1})
    assert [bare.join(bare.start())["log"] for _ in range(3)] == [WHOLE] * 3


def test_a_message_that_is_delivered_again_starts_nothing(bare):
    queue, redis = "celery:runs", bare.deployment.redis
    running, delayed = bare.start("wait"), bare.start(after_seconds=3600)
    message = json.loads(eventually(lambda: redis.lindex(queue, 0)))
    bare.deployment.start_worker()
    eventually(lambda: "b" in bare.notes(running))

    redis.lpush(queue, *[json.dumps(message)] * 20)
    eventually(lambda: not redis.llen(queue))
    bare.release(running)

    assert bare.join(running)["log"] == WHOLE
    assert (bare.notes(running), bare.status(delayed)) == (["a", "b", "c"], "pending")
