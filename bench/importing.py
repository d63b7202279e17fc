"""How fast `agentserver import` takes a stock-saver database, and in how much memory.

    python -m bench.importing [--threads 10000] [--jobs 2]

The stock saver writes 20 conversations, which SQL then repeats under other ids. Each has 1 to 3
turns through a subgraph, and one in five ends paused inside it. The result is checked through the
SDK, on a sample, against what LangGraph reads from the source.
"""

import argparse
import os
import random
import subprocess
import time
from base64 import b64encode

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver

from tests.harness import Deployment, session

CONFIG = session.ROOT / "tests/importing/app/langgraph.json"
KINDS = 20
SAMPLE = 40
_REPEAT = """
    INSERT INTO {table} SELECT (jsonb_populate_record(
        one, jsonb_build_object('thread_id', 'user-' || thread_id::int + {kinds} * n)
    )).* FROM generate_series(0, %s) n, {table} one;
"""


def build(saver: PostgresSaver, threads: int) -> None:
    from tests.importing.app.graphs import nested
    from tests.importing.support import run

    saver.setup()
    for kind in range(KINDS):
        turns = [b64encode(random.randbytes(375)).decode() for _ in range(kind % 3 + 1)]
        turns[-1] += " pay" if kind % 5 == 0 else ""
        for said in turns:
            run(nested, saver, str(kind), {"messages": [("user", said)]}, user_id="ann")
    for table in ("checkpoints", "checkpoint_blobs", "checkpoint_writes"):
        saver.conn.execute(_REPEAT.format(table=table, kinds=KINDS), [threads // KINDS - 1])
        saver.conn.execute(f"DELETE FROM {table} WHERE thread_id !~ '^user-'")
    saver.conn.execute("ANALYZE")


def timed(title: str, here: Deployment, threads: int, *arguments: str) -> None:
    command, began = [here.python, "-m", "agentserver", "import", *arguments], time.monotonic()
    process = subprocess.Popen(command, env=here.environ(), cwd=here.config.parent)
    _, status, usage = os.wait4(process.pid, 0)
    took = time.monotonic() - began
    assert status == 0
    print(
        f"{title}: {took:.0f} s, {threads / took:.0f} threads/s, "
        f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, peak {usage.ru_maxrss / 1024:.0f} MiB, "
        f"load average {os.getloadavg()[0]:.1f}\n",
        flush=True,
    )


def check(here: Deployment, saver: PostgresSaver, threads: int) -> None:
    from tests.importing.app.graphs import nested
    from tests.importing.support import assert_same_history, mapped

    here.start_api(), here.start_worker()
    client = here.client(api_key="ann")
    assert client.threads.count() == threads
    assert client.threads.count(status="interrupted") == threads // 5
    for name in (f"user-{n}" for n in random.sample(range(threads), min(SAMPLE, threads))):
        assert_same_history(nested, saver, name, client, mapped(name))
    for thread in client.threads.search(status="interrupted", limit=10):
        done = client.runs.wait(thread["thread_id"], "nested", command={"resume": "yes"})
        assert done["messages"][-1]["content"].endswith("['yes'] for ann")
    print("The sample's histories are equal, and its paused threads took their answers.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=10_000, help=f"a multiple of {KINDS}")
    parser.add_argument("--jobs", default="2")
    options = parser.parse_args()
    threads = max(options.threads // KINDS, 1) * KINDS
    with session.running():
        with psycopg.connect(session.shared_postgres().uri, autocommit=True) as connection:
            connection.execute("CREATE DATABASE source")
        uri = session.shared_postgres().uri_of("source")
        with (
            PostgresSaver.from_conn_string(uri) as saver,
            Deployment(CONFIG, private_services=True, durable=True) as here,
        ):
            build(saver, threads)
            for title in ("First import", "Second import, with nothing new"):
                timed(title, here, threads, uri, "--graph=nested", f"--jobs={options.jobs}")
            check(here, saver, threads)


if __name__ == "__main__":
    main()
