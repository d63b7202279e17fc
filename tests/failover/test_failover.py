"""PostgreSQL and Redis are demoted, full or frozen, and no process is restarted."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.harness import eventually, scratch_dir
from tests.harness.failover import FailoverDeployment
from tests.runs.server import APP, Server
from tests.webhooks.receiver import Receiver

WHOLE = ["in", "a", "b", "c"]


@pytest.fixture(scope="module")
def server():
    notes = scratch_dir()
    with FailoverDeployment(APP, {"TEST_NOTES": notes}) as deployment:
        deployment.start()
        yield Server(deployment, notes)


def health(server, what):
    return server.http.get("/ok", params={f"check_{what}": 1}).status_code


def streamed(server):
    parts = server.client.runs.stream(server.thread(), "line", input={}, stream_mode="updates")
    return [part.event for part in parts]


def streams_are_whole(server):
    return streamed(server) == ["metadata", "updates", "updates", "updates"]


def cron_fires(server):
    thread_id = server.thread()
    server.client.crons.create_for_thread(thread_id, "line", schedule="0 0 1 1 *", input={})
    server.sql("UPDATE crons_cron SET next_run_date = now() WHERE thread_id = %s", [thread_id])
    return eventually(lambda: server.client.runs.list(thread_id, status="success"))


def webhook_arrives(server):
    with Receiver() as receiver:
        run = server.start(webhook=receiver.url)
        return receiver.next().body["run_id"] == run["run_id"]


def is_reported_down(server, service):
    return f"lg_api_{service}_up 0.0" in server.http.get("/metrics").text.splitlines()


def leases_have_lapsed(server):
    return server.sql("SELECT bool_and(expires_at < now()) FROM runs_lease") == [(True,)]


def goes_on_in_its_first_attempt(server, run):
    eventually(lambda: health(server, "db") == 200)
    assert cron_fires(server)
    eventually(lambda: not leases_have_lapsed(server))
    server.release(run)
    assert server.join(run)["log"] == WHOLE
    assert server.notes(run) == ["a", "b", "c"]


def test_work_goes_on_at_the_new_primary_while_the_old_one_keeps_its_connections(server):
    run = server.start_into_b()
    with server.deployment.postgres_demoted():
        assert server.http.post("/threads", json={}).status_code == 503
        assert health(server, "db") == 503
        assert is_reported_down(server, "postgres")
        assert server.thread_of(run)["status"] == "busy"  # Reads still work.
        eventually(lambda: leases_have_lapsed(server))
    goes_on_in_its_first_attempt(server, run)


def test_a_frozen_postgresql_gives_503(server):
    run, deployment = server.start_into_b(), server.deployment
    with deployment.frozen(deployment.postgres), ThreadPoolExecutor(30) as pool:
        for _ in range(2):
            replies = pool.map(server.http.get, [f"/threads/{run['thread_id']}"] * 30)
            assert {reply.status_code for reply in replies} == {503}
        assert (server.http.get("/ok").status_code, health(server, "db")) == (200, 503)
    goes_on_in_its_first_attempt(server, run)


def test_a_statement_that_is_only_slow_is_waited_for(server):
    thread_id, deployment = server.thread(), server.deployment
    waited = """SELECT 1 FROM pg_stat_activity
                WHERE wait_event_type = 'Lock' AND query_start < now() - interval '7 seconds'"""
    with ThreadPoolExecutor() as pool, psycopg.connect(deployment.database_uri) as holder:
        holder.execute("SELECT FROM threads_thread WHERE thread_id = %s FOR UPDATE", [thread_id])
        update = pool.submit(server.client.threads.update, thread_id, metadata={"late": True})
        eventually(lambda: server.sql(waited))
    assert update.result()["metadata"]["late"]


@pytest.mark.parametrize("fault", ["demoted", "full", "frozen"])
def test_runs_crons_and_webhooks_go_on_without_redis_and_streams_recover(server, fault):
    deployment = server.deployment
    assert streams_are_whole(server)
    during = {
        "demoted": deployment.redis_demoted,
        "full": deployment.redis_full,
        "frozen": lambda: deployment.frozen(deployment.valkey),
    }[fault]
    with during():
        assert health(server, "redis") == 503
        assert is_reported_down(server, "redis")
        for _ in range(30):
            assert server.join(server.start())["log"] == WHOLE
        assert streamed(server) == ["gap"]
        assert cron_fires(server)
        assert webhook_arrives(server)
    eventually(lambda: health(server, "redis") == 200)
    eventually(lambda: streams_are_whole(server))
    # Hints reach the worker again.
    deployment.redis.config_resetstat()
    eventually(
        lambda: (
            streams_are_whole(server)
            and {"cmdstat_lpush", "cmdstat_brpop"} <= deployment.redis.info("commandstats").keys()
        )
    )
