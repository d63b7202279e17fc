"""How costs grow: each figure at one size and at ten times that, in one run.

python -m bench.growth [CHECK ...] [--scale 1.0]
"""

import argparse
import asyncio
import resource
import secrets
import statistics
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import aiohttp
import psutil

from tests.api.support import raw_request
from tests.harness import Deployment, eventually, session

ECHO = {"assistant_id": "echo", "input": {"messages": ["hi"]}}
MB = 2**20


def median_ms(call, times=100):
    samples = []
    for _ in range(times):
        started = time.perf_counter()
        call().raise_for_status()
        samples.append((time.perf_counter() - started) * 1000)
    return statistics.median(samples)


def new_thread(http):
    return http.post("/threads", json={}).json()["thread_id"]


def clone(deployment, table, where, count, **columns):
    """Copies one row `count` times. The given SQL replaces columns, and may use the number `n`."""
    names = [
        name
        for (name,) in deployment.sql(
            "SELECT column_name FROM information_schema.columns WHERE table_name = %s", [table]
        )
    ]
    values = ", ".join(columns.get(name, f'"{name}"') for name in names)
    quoted = ", ".join(f'"{name}"' for name in names)
    rows = f"generate_series({count.start}, {count.stop - 1}) n"
    deployment.sql(
        f"INSERT INTO {table} ({quoted}) SELECT {values} FROM {table}, {rows} WHERE {where}"
    )


def queue(deployment, scale):
    """No worker runs, so the backlog stays. A hundredth of it waits on one crowded thread."""
    deployment.start_api()
    http, seeded = deployment.http(), 0
    model = new_thread(http)
    http.post(f"/threads/{model}/runs", json=ECHO)
    for size in (int(10_000 * scale), int(100_000 * scale)):
        thread, run = "md5('t' || n)::uuid", "md5('r' || n)::uuid"
        more, seeded = range(seeded, size), size
        where = f"thread_id = '{model}'"
        clone(deployment, "threads_thread", where, more, thread_id=thread, next_run_id=run)
        clone(deployment, "runs_run", where, more, thread_id=thread, run_id=run)
        deployment.sql("VACUUM ANALYZE")
        path = f"/threads/{(crowded := new_thread(http))}/runs"
        for _ in range(size // 100):
            http.post(path, json=ECHO)
        deployment.sql(
            "UPDATE threads_thread SET ready_at = '2000-01-01' WHERE thread_id = %s", [crowded]
        )
        yield (
            size,
            {
                "admit ms": median_ms(lambda: http.post("/runs", json=ECHO)),
                "admit to a crowded thread ms": median_ms(
                    lambda path=path: http.post(path, json=ECHO)
                ),
                **claim_costs(deployment, crowded),
            },
        )


def claim_costs(deployment, crowded):
    code = f"""
import statistics, time
from runs import claiming, lifecycle
from runs.audit import Reason
from threads.models import Thread
claimer, samples = claiming.Claimer("bench", ["echo"]), []
for _ in range(100):
    Thread.objects.filter(pk="{crowded}").update(ready_at="2000-01-01T00:00Z")
    started = time.perf_counter()
    (claim,) = claimer.claim(1)
    lifecycle.finish(claim.run, lifecycle.Outcome("success", Reason("worker")))
    samples.append(time.perf_counter() - started)
print(statistics.median(samples) * 1000)
"""
    printed = deployment.manage("shell", "--no-imports", "-c", code).stdout
    return {"claim and finish on that thread ms": float(printed.split()[-1])}


def search(deployment, scale):
    deployment.start()
    http, seeded = deployment.http(timeout=300), 0
    model = new_thread(http)
    http.post(f"/threads/{model}/runs/wait", json=ECHO)
    for size in (int(100_000 * scale), int(1_000_000 * scale)):
        more, seeded = range(seeded, size), size
        where, when = f"thread_id = '{model}'", "now() - n * interval '1 s'"
        clone(
            *(deployment, "threads_thread", where, more),
            thread_id="md5('t' || n)::uuid",
            metadata="jsonb_build_object('owner', 'user' || n / 20, 'team', 'all')",
            status="CASE WHEN n % 5000 = 0 THEN 'error' ELSE 'idle' END",
            created_at=when,
            updated_at=when,
        )
        listed = "md5('t' || n / 50)::uuid"
        clone(
            deployment,
            "runs_run",
            where,
            more,
            run_id="md5('r' || n)::uuid",
            thread_id=listed,
            created_at=when,
        )
        deployment.sql("VACUUM ANALYZE")
        ((owner,),) = deployment.sql("SELECT md5('t1')::uuid")
        searches = {
            "rare metadata": {"metadata": {"owner": "user7"}},
            "common metadata": {"metadata": {"team": "all"}},
            "rare status": {"status": "error"},
            "common status": {"status": "idle"},
        }
        yield (
            size,
            {
                **{
                    f"{name} ms": median_ms(
                        lambda body=body: http.post("/threads/search", json=body)
                    )
                    for name, body in searches.items()
                },
                "run list ms": median_ms(lambda owner=owner: http.get(f"/threads/{owner}/runs")),
            },
        )


def streams(deployment, scale):
    api = psutil.Process(deployment.start_api().pid)
    http, opened = deployment.http(), 0
    model = new_thread(http)
    clone(deployment, "threads_thread", "true", range(5000), thread_id="md5('t' || n)::uuid")
    ids = [str(each) for (each,) in deployment.sql("SELECT thread_id FROM threads_thread")]
    quiet = median_ms(lambda: http.get(f"/threads/{model}"))
    before = api.memory_info().rss
    with ExitStack() as stack:
        for size in (int(500 * scale), int(5000 * scale)):
            for thread_id in ids[opened:size]:
                head = f"GET /threads/{thread_id}/stream HTTP/1.1"
                assert (
                    stack.enter_context(raw_request(deployment.url, head)).recv(12).endswith(b"200")
                )
            opened, busy = size, sum(api.cpu_times()[:2])
            time.sleep(10)
            yield (
                size,
                {
                    "idle CPU %": (sum(api.cpu_times()[:2]) - busy) * 10,
                    "kB a stream": (api.memory_info().rss - before) / size / 1000,
                    "GET thread, times that with none": median_ms(
                        lambda: http.get(f"/threads/{model}"), 500
                    )
                    / quiet,
                    "PostgreSQL connections": deployment.sql(
                        "SELECT sum(numbackends) - 1 FROM pg_stat_database"
                    )[0][0],
                    "Redis connections": len(deployment.redis.client_list()) - 1,
                },
            )


def working_pid(process):
    return process.executors()[0] if process.name == "worker" else process.pid


def peak_mb(process):
    with open(f"/proc/{working_pid(process)}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def cpu_seconds(process):
    return sum(psutil.Process(working_pid(process)).cpu_times()[:2])


def large_input(deployment, scale):
    """Another client streams a token every 10 ms meanwhile."""
    api, worker, _ = deployment.start()
    client, http = deployment.client(), deployment.http()
    client.runs.wait(None, "steps", input={})
    before = peak_mb(api), peak_mb(worker)
    for size in (int(3 * scale * MB), int(30 * scale * MB)):
        config = {"configurable": {"tokens": 100_000, "token_delay": 0.01}}
        tokens = client.runs.stream(
            None,
            "chat",
            input=ECHO["input"],
            config=config,
            stream_mode="messages-tuple",
            on_disconnect="cancel",
        )
        text = b"".join(uuid.uuid4().hex.encode() for _ in range(size // 32))
        body = b'{"assistant_id": "blocking", "input": {"label": "%s"}}' % text
        next(tokens)
        busy = cpu_seconds(api), cpu_seconds(worker)
        with ThreadPoolExecutor(1) as pool:
            sending = pool.submit(
                median_ms, lambda body=body: http.post("/runs/wait", content=body), 1
            )
            arrivals = [time.perf_counter()]
            while not sending.done():
                next(tokens)
                arrivals.append(time.perf_counter())
        tokens.close()
        yield (
            size,
            {
                "run ms": sending.result(),
                "API CPU ms": 1000 * (cpu_seconds(api) - busy[0]),
                "worker CPU ms": 1000 * (cpu_seconds(worker) - busy[1]),
                "API peak growth MB": peak_mb(api) - before[0],
                "worker peak growth MB": peak_mb(worker) - before[1],
                "longest pause of the other stream ms": 1000
                * max(b - a for a, b in zip(arrivals, arrivals[1:], strict=False)),
            },
        )


def conversation(http, count, characters):
    """A thread of the `echo` graph that holds `count` messages of random text."""
    thread_id = new_thread(http)
    messages = [secrets.token_urlsafe(characters * 3 // 4) for _ in range(count - 1)]
    body = {**ECHO, "input": {"messages": messages}, "stream_mode": "custom"}
    http.post(f"/threads/{thread_id}/runs/wait", json=body).raise_for_status()
    return thread_id


def events(deployment, scale):
    """Turns that nobody streams, on a thread that holds 5 MB. The last is then replayed."""
    deployment.start()
    client, http, done = deployment.client(), deployment.http(), 0
    thread_id = conversation(http, int(1000 * scale), 5000)
    state = len(http.get(f"/threads/{thread_id}").content)
    idle = deployment.redis.info("memory")["used_memory"]
    for size in (2, 20):
        for _ in range(size - done):
            run_id = client.runs.create(thread_id, "echo", input=ECHO["input"])["run_id"]
            http.get(f"/threads/{thread_id}/runs/{run_id}/join").raise_for_status()
        done, used = size, deployment.redis.info("memory")["used_memory"] - idle
        replayed = client.runs.join_stream(thread_id, run_id, last_event_id="-1")
        assert [part.event for part in replayed] == ["metadata", "values", "values"]
        yield size, {"Redis MB": used / MB, "Redis, % of the state": 100 * used / state}


def history(deployment, scale):
    """The sizes are `limit`. The thread has 300 turns, of two messages of 500 characters."""
    api, *_ = deployment.start()
    http = deployment.http(timeout=300)
    path = f"/threads/{new_thread(http)}"
    for _ in range(int(300 * scale)):
        body = {**ECHO, "input": {"messages": [secrets.token_hex(250)]}, "stream_mode": "custom"}
        http.post(f"{path}/runs", json=body).raise_for_status()
    eventually(lambda: http.get(path).json()["status"] == "idle", 600)
    before = peak_mb(api)
    for size in (100, 1000):
        started, busy = time.perf_counter(), cpu_seconds(api)
        with http.stream("GET", f"{path}/history?limit={size}") as response:
            received = sum(map(len, response.raise_for_status().iter_raw()))
        yield (
            size,
            {
                "reply MB": received / MB,
                "API peak growth MB": peak_mb(api) - before,
                "seconds": time.perf_counter() - started,
                "API CPU seconds": cpu_seconds(api) - busy,
            },
        )


def messages(deployment, scale):
    """The sizes are the messages in the thread, each of 500 characters."""
    deployment.start()
    http = deployment.http(timeout=300)
    for size in (int(1000 * scale), int(10_000 * scale)):
        path = f"/threads/{conversation(http, size, 500)}"
        newest = partial(http.get, f"{path}/messages", params={"limit": 20})
        cursor = newest().headers["X-Pagination-Next"]
        yield (
            size,
            {
                "the newest 20 ms": median_ms(newest),
                "the 20 before those ms": median_ms(
                    partial(newest, params={"limit": 20, "before": cursor})
                ),
                "the whole thread ms": median_ms(partial(http.get, path), 10),
            },
        )


def cancel(deployment, scale):
    """`cancel_many` of pending runs. No worker runs."""
    deployment.start_api()
    http = deployment.http(timeout=300)

    def cancelling_ms(threads, each):
        for at in range(0, len(threads) * each, 100):
            batch = [
                {**ECHO, "thread_id": threads[n // each], "if_not_exists": "create"}
                for n in range(at, min(at + 100, len(threads) * each))
            ]
            http.post("/runs/batch", json=batch).raise_for_status()
        taken = median_ms(lambda: http.post("/runs/cancel", json={"status": "pending"}), 1)
        assert deployment.sql("SELECT DISTINCT status FROM runs_run") == [("interrupted",)]
        return taken

    for size in (int(300 * scale), int(3000 * scale)):
        threads = [str(uuid.uuid4()) for _ in range(size)]
        yield (
            size,
            {
                "a thread for each run ms": cancelling_ms(threads, 1),
                "all on one thread ms": cancelling_ms(threads[:1], size),
            },
        )


async def send_runs(url, body, count, clients):
    async def one_client(pool):
        for _ in range(count // clients):
            async with pool.post(f"{url}/runs/wait", json=body) as response:
                assert response.status == 200 and "__error__" not in await response.json()

    async with aiohttp.ClientSession() as pool:
        await asyncio.gather(*(one_client(pool) for _ in range(clients)))


def memory(deployment, scale):
    deployment.env["RESUMABLE_STREAM_TTL_SECONDS"] = 5
    processes, done = deployment.start(jobs=50), 0
    idle = deployment.redis.info("memory")["used_memory"]
    for size in (int(5000 * scale), int(50_000 * scale)):
        asyncio.run(send_runs(deployment.url, ECHO, size - done, 25))
        done = size
        eventually(lambda: not deployment.redis.keys("events:*"), 120)
        yield (
            size,
            {
                **{
                    f"{each.name} MB": psutil.Process(each.pid).memory_info().rss / MB
                    for each in processes
                },
                "Redis over idle MB": (deployment.redis.info("memory")["used_memory"] - idle) / MB,
            },
        )


def workers(deployment, scale):
    deployment.start_api()
    for size in (1, 2):
        deployment.start_worker()
        count, started = int(200 * scale), time.perf_counter()
        asyncio.run(
            send_runs(
                deployment.url, {"assistant_id": "blocking", "input": {"delay": 1}}, count, 40
            )
        )
        yield size, {"1 s runs a second": count / (time.perf_counter() - started)}


CHECKS = {
    "queue": queue,
    "search": search,
    "streams": streams,
    "input": large_input,
    "events": events,
    "history": history,
    "messages": messages,
    "cancel": cancel,
    "memory": memory,
    "workers": workers,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=list(CHECKS), metavar="|".join(CHECKS))
    parser.add_argument("--scale", type=float, default=1.0)
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with session.running():
        for name in options.checks:
            with Deployment(private_services=True, durable=True) as deployment:
                (small, first), (large, second) = CHECKS[name](deployment, options.scale)
            print(f"\n{name:<44}{small:>12,}{large:>12,}{'ratio':>8}")
            for label, value in first.items():
                ratio = f"{second[label] / value:.2f}" if value else "-"
                print(f"  {label:<42}{value:>12.1f}{second[label]:>12.1f}{ratio:>8}", flush=True)


if __name__ == "__main__":
    main()
