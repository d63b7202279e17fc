"""Cancelling by status leaves all as cancelling each run by its id does."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.harness import Deployment, eventually

ROWS = {
    "threads_thread": "created_at",
    "runs_run": "created_at",
    "runs_transition": "(SELECT min(id) FROM runs_transition WHERE run_id = row.run_id), id",
    "webhooks_delivery": "url",
}


@pytest.fixture(scope="module")
def deployment():
    """No worker runs."""
    with Deployment() as deployment:
        deployment.start_api()
        yield deployment


@pytest.fixture
def url(deployment):
    return deployment.url


def queued(deployment, client):
    """Pending runs in each kind of place, on empty tables."""
    deployment.sql(f"TRUNCATE {', '.join(ROWS)} CASCADE")
    expiring = client.threads.create(ttl=60)["thread_id"]
    used, retried, busy = (client.threads.create()["thread_id"] for _ in range(3))
    runs = [
        client.runs.create(
            thread_id, "echo", input={}, webhook=f"https://receiver.invalid/{number}"
        )
        for number, thread_id in enumerate([retried, busy, None, expiring, used, retried, busy])
    ]
    runs.append(client.runs.create(used, "echo", input={}, after_seconds=600))
    deployment.sql(
        "UPDATE threads_thread SET resting_status = 'error', config = %s WHERE thread_id = %s",
        [json.dumps({"configurable": {"graph_id": "steps"}}), used],
    )
    first, second = runs[0]["run_id"], runs[1]["run_id"]
    deployment.sql("UPDATE runs_run SET attempt = 1 WHERE run_id IN (%s, %s)", [first, second])
    deployment.sql("UPDATE runs_run SET status = 'running' WHERE run_id = %s", [second])
    deployment.sql(
        "UPDATE threads_thread SET running_run_id = %s, next_run_id = NULL, ready_at = NULL,"
        " next_graph = NULL, next_priority = NULL WHERE thread_id = %s",
        [second, busy],
    )
    return [runs[0], *runs[2:]]


def stored(deployment):
    """Every row, without the ids and times that differ from one trial to the next."""
    varying = r'[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{32}|\d{4}-\d\d-\d\dT[\d:.+Z]+|\d{13}|"id": \d+'
    query = "SELECT to_jsonb(row)::text FROM {} row ORDER BY {}"
    return {
        table: [re.sub(varying, "*", row) for (row,) in deployment.sql(query.format(table, order))]
        for table, order in ROWS.items()
    }


@pytest.mark.parametrize("action", ["interrupt", "rollback"])
def test_rows_and_endings_are_those_of_single_cancels(deployment, client, http, action):
    def trial(cancel):
        runs = queued(deployment, client)
        path = f"/threads/{runs[2]['thread_id']}/runs/{runs[2]['run_id']}"
        with (
            http.stream("GET", f"{path}/stream") as events,
            http.stream("GET", f"{path}/join") as end,
        ):
            cancel(runs)
            return events.read(), end.read(), stored(deployment)

    def one_by_one(runs):
        for run in runs:
            client.runs.cancel(run["thread_id"], run["run_id"], action=action)

    expected = trial(one_by_one)
    assert len(expected[2]["webhooks_delivery"]) == 6
    assert trial(lambda _: client.runs.cancel_many(status="pending", action=action)) == expected


def test_a_locked_thread_holds_up_no_other_and_is_not_missed(deployment, client):
    runs = queued(deployment, client)
    unstarted = "SELECT run_id::text FROM runs_run WHERE status = 'pending' AND attempt = 0"
    with ThreadPoolExecutor(1) as pool, psycopg.connect(deployment.database_uri) as holder:
        held = runs[2]
        holder.execute(
            "SELECT FROM threads_thread WHERE thread_id = %s FOR UPDATE", [held["thread_id"]]
        )
        cancelling = pool.submit(client.runs.cancel_many, status="pending")
        eventually(lambda: deployment.sql(unstarted) == [(held["run_id"],)])
        holder.rollback()
        cancelling.result()
    assert deployment.sql(unstarted) == []
