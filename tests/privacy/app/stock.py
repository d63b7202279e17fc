"""LangGraph's own checkpointer and store, in the deployment's database."""

import os
from contextlib import asynccontextmanager

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.store.postgres.aio import AsyncPostgresStore


@asynccontextmanager
async def saver():
    async with AsyncPostgresSaver.from_conn_string(os.environ["DATABASE_URI"]) as opened:
        yield opened


@asynccontextmanager
async def store():
    async with AsyncPostgresStore.from_conn_string(os.environ["DATABASE_URI"]) as opened:
        yield opened
