"""Whether the admin's pages slow down as the tables grow.

python -m bench.admin [--threads 100000] [--rounds 9]

It fills two databases, one with a tenth of the other's rows: ten runs to a thread over 30 days,
and three audit rows to a run. Each page is then asked of both in turn, in this process.
"""

import argparse
import os
import statistics
import sys
import time
from datetime import timedelta
from hashlib import md5
from uuid import UUID

from django.db import connections
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from tests.harness import session

MOST_RATIO = 3
ASSISTANT = UUID(md5(b"assistant3").hexdigest())
PAGES = [
    *("", "?span=7d", "inbox/", "threads/thread/", "threads/thread/?status=error"),
    f"threads/thread/?assistant={ASSISTANT}",
    *("runs/run/", "runs/run/?status=success", "runs/run/?status=timeout"),
    *("runs/run/?status=pending", "runs/run/?until={long_ago}"),
    *("interruptions/", "interruptions/?cause=timeout", "interruptions/?user_id=user7"),
    *(f"interruptions/?assistant_id={ASSISTANT}", "interruptions/?until={long_ago}"),
    *("interruptions/?reviewed=no", "interruptions/?reviewed=yes"),
    *("runs/transition/", "runs/transition/?status=error", "console/staffaction/"),
    *("webhooks/delivery/", "webhooks/delivery/?status=failed", "feedback/feedback/"),
]

# Of the threads, 2% wait for a person. Of the runs, 3% are interrupted and 2% fail.
SEED = [
    """INSERT INTO threads_thread (thread_id, created_at, updated_at, state_updated_at, metadata,
           status, resting_status, paged_lists, interrupts, waiting_since, config, unfinished_runs,
           log_epoch, log_number, discarded, "values")
       SELECT md5('thread' || n)::uuid, at, at, at,
           jsonb_build_object('graph_id', 'echo', 'assistant_id', md5('assistant' || n % 7)::uuid),
           status, status, '{}',
           CASE WHEN n % 50 = 0 THEN '{"t": [{"id": "i", "value": "Go on?"}]}' ELSE '{}' END,
           CASE WHEN n % 50 = 0 THEN at END, '{}', 0, 0, 0, false, '{"messages": []}'
       FROM generate_series(1, $threads) n,
           LATERAL (SELECT now() - interval '30 days' * (1 - n::float / $threads) AS at,
               CASE n % 50 WHEN 0 THEN 'interrupted' WHEN 1 THEN 'error' ELSE 'idle' END AS status
           ) derived""",
    """INSERT INTO runs_run (run_id, thread_id, assistant_id, assistant_version, graph_id, status,
           multitask_strategy, metadata, config, kwargs, user_id, private, created_at, updated_at,
           due_at, started_at, ended_at, attempt, crashes, worker, cancelled_by)
       SELECT md5('run' || n)::uuid, md5('thread' || (n + 9) / 10)::uuid,
           md5('assistant' || (n + 9) / 10 % 7)::uuid, 1, 'echo',
           CASE WHEN n > $threads * 9.99 THEN 'pending' WHEN n % 100 < 3 THEN 'interrupted'
               WHEN n % 100 < 5 THEN 'error' WHEN n % 1000 = 5 THEN 'timeout' ELSE 'success' END,
           'enqueue', '{}', '{}', '{}', 'user' || n % 53, '{}', at, at, at, at, at, 1, 0, 'w', ''
       FROM generate_series(1, $threads * 10) n,
           LATERAL (SELECT now() - interval '3 days' * (10 - n::float / $threads) AS at) derived""",
    """INSERT INTO runs_transition (at, run_id, thread_id, assistant_id, user_id, status, cause,
           actor, worker, attempt)
       SELECT created_at + step * interval '1 ms', run_id, thread_id, assistant_id, user_id,
           entered,
           CASE entered WHEN 'interrupted' THEN 'strategy' WHEN 'timeout' THEN 'timeout'
               WHEN 'pending' THEN 'user' ELSE 'worker' END, '', 'w', 1
       FROM runs_run, LATERAL (VALUES (0, 'pending'), (1, 'running'), (2, status)) s(step, entered)
       WHERE status <> 'pending' OR step = 0""",
    """INSERT INTO console_staffaction (at, staff, action, subject, run_id, note)
       SELECT created_at + interval '1 s', 'staff', 'review', 'Run', run_id, '"Fine."'
       FROM runs_run WHERE status = 'interrupted' AND run_id::text < '2'""",
    """INSERT INTO webhooks_delivery (delivery_id, run_id, thread_id, url, receiver,
           thread_deleted, status, attempt_count, created_at, settled_at)
       SELECT run_id, run_id, thread_id, '/hook', 'this server', false,
           CASE status WHEN 'error' THEN 'failed' ELSE 'delivered' END, 1, created_at, created_at
       FROM runs_run WHERE run_id::text < '2'""",
    """INSERT INTO feedback_feedback (feedback_id, run_id, thread_id, key, score, created_at,
           updated_at)
       SELECT run_id, run_id, thread_id, 'helpful', 1, created_at, created_at
       FROM runs_run WHERE run_id::text < '1'""",
    "ANALYZE",
]


def seeded(threads):
    """A connection to a new, filled database, and a browser that is signed in to it."""
    from django.contrib.auth.models import User

    from agentserver.console import rollup

    database = connections["default"].copy()
    database.settings_dict["NAME"] = session.create_database()
    connections["default"] = database
    with database.cursor() as cursor:
        cursor.execute("SET work_mem = '64MB'")
        for statement in SEED:
            cursor.execute(statement.replace("$threads", str(threads)))
        cursor.execute("RESET work_mem")
    rollup.update(timezone.now())
    browser = Client()
    browser.force_login(User.objects.create_superuser("staff"))
    return database, browser


def load(database, browser, path):
    """Seconds, and the number of queries."""
    connections["default"] = database
    with CaptureQueriesContext(database) as queries:
        began = time.perf_counter()
        response = browser.get(f"/admin/{path}")
        seconds = time.perf_counter() - began
    assert response.status_code == 200, path
    return seconds, len(queries)


def compare(sizes, page, rounds):
    path = page.format(long_ago=f"{timezone.now() - timedelta(days=25):%Y-%m-%d}")
    loads = [[load(*size, path) for size in sizes] for _ in range(rounds + 1)][1:]
    small, large = (statistics.median(each[at][0] for each in loads) for at in (0, 1))
    counts = sorted({count for each in loads for _, count in each})
    print(
        f"/admin/{page[:40]:40} {small * 1000:6.1f} ms {large * 1000:6.1f} ms "
        f"ratio {large / small:4.2f}  queries {counts}",
        flush=True,
    )
    return large / small <= MOST_RATIO and len(counts) == 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    with session.running():
        sizes = [seeded(options.threads // 10), seeded(options.threads)]
        print(f"Medians with {options.threads // 10:,} and {options.threads:,} threads", flush=True)
        passed = [compare(sizes, page, options.rounds) for page in PAGES]
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    sys.exit(0 if all(passed) else f"A ratio is over {MOST_RATIO}, or the queries vary.")


if __name__ == "__main__":
    main()
