"""The workloads of load.py with no server: the graphs in-process on the stock PostgreSQL saver.

    python -m bench.floor postgresql://postgres@127.0.0.1:5432/scratch [NAME=URL ...]

This is the limit for one process of a server that uses that saver. See README.md.
"""

import argparse
import asyncio
import os
import runpy
import sys
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from bench import load
from bench.clients import Json, say
from bench.trials import Target

GRAPHS = Path(__file__).resolve().parents[1] / "tests/conformance/core/app/graphs.py"


class InProcess:
    """A `Client` that calls the graphs directly."""

    def __init__(self, pool: AsyncConnectionPool[Any], durability: str, share: bool) -> None:
        self.pool, self.durability = pool, durability
        self.shared = AsyncPostgresSaver(pool) if share else None
        self.graphs = runpy.run_path(str(GRAPHS))

    def saver(self) -> AsyncPostgresSaver:
        # A saver holds a lock around every query, so a shared one uses one connection at a time.
        return self.shared or AsyncPostgresSaver(self.pool)

    def _graph(self, name: str) -> Any:
        return self.graphs[name].copy({"checkpointer": self.saver()})

    async def create(self, metadata: Json | None = None) -> str:
        return str(uuid.uuid4())

    async def delete(self, thread: str) -> None:
        await self.saver().adelete_thread(thread)

    async def run(self, thread: str, graph: str, values: Json) -> Json:
        config = {"configurable": {"thread_id": thread}}
        result: Json = await self._graph(graph).ainvoke(values, config, durability=self.durability)
        if "messages" in result:
            result["messages"] = [{"content": each.content} for each in result["messages"]]
        return result

    async def update(self, thread: str, values: Json, node: str) -> None:
        config = {"configurable": {"thread_id": thread}}
        await self._graph("echo").aupdate_state(config, values, as_node=node)

    async def chat(self, thread: str, tokens: int) -> AsyncIterator[str]:
        config = {"configurable": {"thread_id": thread, "tokens": tokens}}
        async for message, _ in self._graph("chat").astream(
            say("go"), config, stream_mode="messages", durability=self.durability
        ):
            if message.content:
                yield message.content


def loopback_database(dsn: str) -> str:
    try:
        parts = conninfo_to_dict(dsn)
    except ProgrammingError as error:
        raise argparse.ArgumentTypeError("not a PostgreSQL connection string") from error
    host = parts.get("host", "")
    address = parts.get("hostaddr") or os.environ.get("PGHOSTADDR") or host
    # A host that is a path names a Unix socket.
    if not all(
        str(each).startswith("/") or load.is_loopback(str(each)) for each in (host, address)
    ):
        raise argparse.ArgumentTypeError("the database must name a loopback host")
    return dsn


async def compare(options: argparse.Namespace) -> int:
    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    pool = AsyncConnectionPool(options.database, min_size=20, kwargs=settings, open=False)
    async with pool:
        await pool.wait(timeout=10)
        client = InProcess(pool, options.durability, options.share_saver)
        await client.saver().setup()
        return await load.compare(options, [Target("floor", client, [os.getpid()])])


def main() -> int:
    os.environ["LANGSMITH_TRACING"] = os.environ["LANGSMITH_TRACING_V2"] = "false"
    parser = argparse.ArgumentParser(description="Measure the graphs and the stock saver alone.")
    parser.add_argument("database", type=loopback_database, help="URL of a scratch database")
    parser.add_argument("--durability", choices=("async", "sync", "exit"), default="async")
    parser.add_argument("--share-saver", action="store_true", help="one saver, not one per run")
    load.add_options(parser, ["latency", "throughput", "tokens"], targets="*")
    return asyncio.run(compare(parser.parse_intermixed_args()))


if __name__ == "__main__":
    sys.exit(main())
