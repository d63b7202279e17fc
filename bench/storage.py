"""What long and large threads cost in space and time, beside LangGraph's stock PostgreSQL saver.

python -m bench.storage [flat subgraph agent files deep long large] [--turns 200] [--no-stock]

`deep` needs `pip install deepagents`. README.md describes each figure.
"""

import argparse
import asyncio
import multiprocessing
import runpy
import statistics
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import psutil
import psycopg
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

from bench.growth import peak_mb
from tests.harness import Deployment, session

APP = Path(__file__).parent / "agents"
SHAPES = ("flat", "subgraph", "agent", "files", "deep")
TIMED_TURNS = 15
LARGE_THREADS = {
    "20 MB in 200 messages": lambda: {"messages": [said(100_000) for _ in range(200)]},
    "20 MB in one message": lambda: {"messages": [said(20_000_000)]},
}


@cache
def graphs():
    return runpy.run_path(str(APP / "graphs.py"))


def said(length):
    return {"role": "user", "content": graphs()["text"](length)}


def question(shape, length=500):
    return {"files": {}} if shape == "files" else {"messages": [said(length)]}


class Space:
    """What a database has grown by, in all tables and indexes. Dead rows count too."""

    def __init__(self, uri):
        self.connection = psycopg.connect(uri, autocommit=True)
        for table in self._sizes():
            off = "autovacuum_enabled = false, toast.autovacuum_enabled = false"
            self.connection.execute(f"ALTER TABLE {table} SET ({off})")
        self.start = self._sizes()

    def by_table(self):
        grown = {table: size - self.start[table] for table, size in self._sizes().items()}
        return {table: size / 1e6 for table, size in grown.items() if size}

    def mb(self):
        return sum(self.by_table().values())

    def compacted_mb(self):
        self.connection.execute("VACUUM FULL")
        return self.mb()

    def _sizes(self):
        query = "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"
        return dict(self.connection.execute(query).fetchall())


class Served:
    """A thread on this server."""

    def __init__(self, deployment, shape):
        self.http, self.shape = deployment.http(timeout=600), shape
        self.id = self.http.post("/threads", json={}).json()["thread_id"]

    async def turn(self, given):
        body = {"assistant_id": self.shape, "input": given}
        values = self.http.post(f"/threads/{self.id}/runs/wait", json=body).json()
        assert "__error__" not in values, values

    def prune(self):
        body = {"thread_ids": [self.id], "strategy": "keep_latest"}
        self.http.post("/threads/prune", json=body).raise_for_status()


class Stock:
    """A thread with no server: the graph in this process, on the stock saver."""

    def __init__(self, saver, shape):
        graph = graphs()[shape]() if shape == "deep" else graphs()[shape]
        self.graph = graph.copy({"checkpointer": saver})
        self.config = {"configurable": {"thread_id": str(uuid.uuid4())}}

    async def turn(self, given):
        await self.graph.ainvoke(given, self.config)


def stock_database(deployment):
    deployment.sql("CREATE DATABASE stock")
    return deployment.postgres.uri_of("stock")


@asynccontextmanager
async def on_stock(uri, shape):
    async with AsyncPostgresSaver.from_conn_string(uri) as saver:
        await saver.setup()
        yield Stock(saver, shape)


async def converse(thread, shape, turns):
    for _ in range(turns):
        await thread.turn(question(shape))


async def timed(thread):
    given, started = question("flat", 32), time.perf_counter()
    await thread.turn(given)
    return (time.perf_counter() - started) * 1000


def family(process):
    return [parent := psutil.Process(process.pid), *parent.children(recursive=True)]


def cpu_ms(process):
    return 1000 * sum(sum(each.cpu_times()[:2]) for each in family(process))


def show(label, ours, stock=None):
    beside = f"{stock:>10.2f}{ours / stock:>8.2f}" if stock else ""
    print(f"  {label:<52}{ours:>10.2f}{beside}", flush=True)


async def space(deployment, shape, options):
    async def sizes(thread, grown):
        await converse(thread, shape, tenth)
        early = grown.mb()
        await converse(thread, shape, options.turns - tenth)
        return early, grown.mb()

    tenth, stock = options.turns // 10, (None, None)
    deployment.start()
    thread, grown = Served(deployment, shape), Space(deployment.database_uri)
    ours = await sizes(thread, grown)
    if options.stock:
        async with on_stock(uri := stock_database(deployment), shape) as plain:
            stock = await sizes(plain, Space(uri))
    show(f"MB after {tenth} turns", ours[0], stock[0])
    show(f"MB after {options.turns} turns", ours[1], stock[1])
    for table, size in grown.by_table().items() if options.tables else ():
        show(f"  {table}", size)
    show(
        "times the space, for ten times the turns",
        ours[1] / ours[0],
        stock[0] and stock[1] / stock[0],
    )
    thread.prune()
    show("MB after keep_latest and VACUUM FULL", grown.compacted_mb())


async def long(deployment, _, options):
    """The two sides take turns, so that both meet the same noise."""
    api, worker, _ = deployment.start()
    async with on_stock(stock_database(deployment), "flat") as stock:
        both, done = (Served(deployment, "flat"), stock), 0
        for turn in (options.turns // 10, options.turns):
            for thread in both:
                await converse(thread, "flat", turn - done - TIMED_TURNS // 2)
            before, done = cpu_ms(api) + cpu_ms(worker), turn + TIMED_TURNS - TIMED_TURNS // 2
            samples = [[await timed(thread) for thread in both] for _ in range(TIMED_TURNS)]
            show(f"turn {turn}, ms", *map(statistics.median, zip(*samples, strict=True)))
            busy = cpu_ms(api) + cpu_ms(worker) - before
            show(f"turn {turn}, CPU ms of API and worker", busy / TIMED_TURNS)


async def tiny_turns(thread, process):
    """The median time, the CPU time and the peak memory of small turns."""
    for each in family(process):
        Path(f"/proc/{each.pid}/clear_refs").write_text("5")  # Forgets the peak so far.
    before = cpu_ms(process)
    samples = [await timed(thread) for _ in range(5)]
    peak = max(map(peak_mb, family(process)))
    return statistics.median(samples), (cpu_ms(process) - before) / 5, peak


def large_on_stock(uri, name):
    async def measure():
        async with on_stock(uri, "flat") as thread:
            await thread.turn(LARGE_THREADS[name]())
            return await tiny_turns(thread, psutil.Process())

    return asyncio.run(measure())


async def large(deployment, _, options):
    """Each thread gets a new worker, so that its memory is that of the small turns alone."""
    deployment.start_api()
    uri = stock_database(deployment)
    for name, content in LARGE_THREADS.items():
        worker, thread, stock = deployment.start_worker(), Served(deployment, "flat"), [None] * 3
        await thread.turn(content())
        worker.kill()
        worker = deployment.start_worker()
        await converse(Served(deployment, "flat"), "flat", 1)  # This loads the graph.
        ours = await tiny_turns(thread, worker)
        worker.kill()
        if options.stock:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
                stock = apart.submit(large_on_stock, uri, name).result()
        labels = ("a tiny turn, ms", "the worker's CPU ms", "the worker's peak MB")
        for label, *figures in zip(labels, ours, stock, strict=True):
            show(f"{name}: {label}", *figures)


CHECKS = {**dict.fromkeys(SHAPES, space), "long": long, "large": large}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=list(CHECKS), metavar="|".join(CHECKS))
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--stock", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--tables", action="store_true", help="give each table's share")
    options = parser.parse_args()
    with session.running():
        for name in options.checks:
            print(f"\n{name:<54}{'ours':>10}{'stock':>10}{'ratio':>8}", flush=True)
            if name == "deep" and not find_spec("deepagents"):
                print("  Skipped, since deepagents is not installed.")
                continue
            config = APP / "langgraph.json"
            with Deployment(config, private_services=True, durable=True) as deployment:
                asyncio.run(CHECKS[name](deployment, name, options))


if __name__ == "__main__":
    main()
