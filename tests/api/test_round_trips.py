"""What a run costs in SQL statements and Redis commands. Raising a figure here needs a reason.

Each figure is the cost when no checkpoint writes or events happen to travel together.
"""

import pytest

from tests.harness import Deployment

RUNS = 100
HELLO = {"messages": ["hello"]}


@pytest.fixture(scope="module")
def counted():
    with Deployment(private_services=True) as deployment:
        deployment.sql("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
        deployment.postgres.restart()
        deployment.sql("CREATE EXTENSION pg_stat_statements")
        for process in [deployment.start_api(wait=False), deployment.start_worker(wait=False)]:
            process.wait_until_ready()
        yield deployment


def counts(deployment, work):
    """Statements by text, and commands by name, leaving out those that Lua scripts issue."""
    deployment.sql("SELECT pg_stat_statements_reset()")
    deployment.redis.config_resetstat()
    work()
    sent = ("evalsha", "eval", "lpush", "brpop", "subscribe")
    stats = deployment.redis.info("commandstats")
    return (
        dict(
            deployment.sql(
                "SELECT query, sum(calls)::int FROM pg_stat_statements WHERE toplevel GROUP BY 1"
            )
        ),
        {name: stats.get(f"cmdstat_{name}", {}).get("calls", 0) for name in sent},
    )


@pytest.mark.parametrize(
    ("way", "most_statements", "most_commands"), [("wait", 11, 7), ("stream", 11, 13)]
)
def test_a_one_node_run(counted, way, most_statements, most_commands):
    client = counted.client()
    threads = [client.threads.create()["thread_id"] for _ in range(RUNS)]

    def run_them():
        for thread_id in threads:
            assert list(getattr(client.runs, way)(thread_id, "echo", input=HELLO))

    statements, commands = counts(counted, run_them)

    # What runs on a timer, such as renewing leases, is no cost of a run.
    timed = ("runs_workerprocess", "pg_postmaster_start_time", "pg_backend_pid")
    timed += ('UPDATE "runs_lease" SET "attempt"', "WITH due AS")
    of_runs = {sql: calls for sql, calls in statements.items() if not any(t in sql for t in timed)}
    print(way, sum(of_runs.values()) / RUNS, commands)
    assert sum(of_runs.values()) // RUNS <= most_statements, of_runs
    assert sum(commands.values()) // RUNS <= most_commands, commands


def test_select_does_not_load_what_it_leaves_out(counted):
    client = counted.client()
    thread_id = client.threads.create()["thread_id"]
    client.runs.wait(thread_id, "echo", input=HELLO)

    def list_them():
        assert client.threads.search(select=["thread_id", "status"])
        assert client.runs.list(thread_id, select=["run_id"])

    statements, _ = counts(counted, list_them)
    assert any("threads_thread" in sql for sql in statements)
    for heavy in ('"values"', "threads_valuepage"):
        assert not [sql for sql in statements if heavy in sql]
    assert not [sql for sql in statements if '"kwargs"' in sql and "SKIP LOCKED" not in sql]
