import psycopg
import pytest

from tests.harness import eventually

BOB = {"x-user": "bob"}


def test_each_transition_says_when_who_where_and_how_far(server):
    run = server.start()
    server.join(run)

    rows = server.trail(run, "status, cause, actor, user_id, attempt, checkpoint_id")
    assert rows == [
        ("pending", "user", "alice", "alice", 0, None),
        ("running", "worker", "", "alice", 1, None),
        ("success", "worker", "", "alice", 1, server.state(run)["checkpoint_id"]),
    ]
    times, workers = zip(*server.trail(run, "at, worker"), strict=True)
    assert list(times) == sorted(times)
    assert int(workers[-1].split(":")[1]) in [worker.pid for worker in server.workers]


def test_a_cancel_names_who_asked(server):
    run = server.start_into_b()
    server.cancel(run, wait=True, headers=BOB)

    assert server.trail(run, "status, cause, actor")[2:] == [
        ("cancelling", "user", "bob"),
        ("interrupted", "user", "bob"),
    ]


@pytest.mark.parametrize(
    ("strategy", "status"), [("interrupt", "interrupted"), ("rollback", "rollback")]
)
def test_a_superseded_run_names_the_one_that_replaced_it(server, strategy, status):
    running = server.start_into_b()
    queued = server.start(thread_id=running["thread_id"])
    new = server.start(thread_id=running["thread_id"], multitask_strategy=strategy, headers=BOB)
    server.join(new)

    for run in (running, queued):
        last = server.trail(run, "status, cause, actor, superseded_by::text")[-1]
        assert last == (status, "strategy", "bob", new["run_id"])


def test_a_disconnect_is_named(server):
    body = {"assistant_id": "steps", "input": {"do": "wait"}, "on_disconnect": "cancel"}
    with server.http.stream("POST", f"/threads/{server.thread()}/runs/stream", json=body) as reply:
        run = {"run_id": reply.headers["Content-Location"].rpartition("/")[2]}

    eventually(lambda: server.trail(run)[-1] == ("interrupted", "disconnect"))


def test_after_a_rollback_only_the_fact_remains(server):
    secret = "a-thing-said-in-haste"
    run = server.start_into_b(say=secret, metadata={"said": secret})
    server.cancel(run, action="rollback", wait=True)

    assert server.trail(run)[-1] == ("rollback", "user")
    for (table,) in server.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        patterns = [f"%{secret}%", f"%{secret.encode().hex()}%"]
        assert not server.sql(f"SELECT 1 FROM {table} t WHERE t::text LIKE ANY(%s)", [patterns])
    log = f"events:{{{run['thread_id']}}}"
    eventually(lambda: secret not in str(server.deployment.redis.xrange(log)))
    assert server.deployment.redis.exists(log)


def test_the_trail_outlives_the_thread_and_cannot_be_edited(server):
    run = server.start_into_b()
    server.client.threads.delete(run["thread_id"], headers=BOB)

    assert server.trail(run, "status, actor")[1:] == [("running", ""), ("deleted", "bob")]
    with pytest.raises(psycopg.errors.RaiseException, match="cannot be changed"):
        server.sql("UPDATE runs_transition SET actor = 'eve' WHERE run_id = %s", [run["run_id"]])
