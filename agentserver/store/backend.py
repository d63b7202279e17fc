"""Which store a process uses: ours, or the one that `store.path` names."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from copy import copy

from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from agentserver import db, project
from agentserver.background.lifespan import Role
from agentserver.db import encryption
from agentserver.project import usercode
from agentserver.project.env import ConfigError
from agentserver.runtime import backends
from agentserver.store import config, vectors
from agentserver.store.embedding import Embedder
from agentserver.store.postgres import PostgresStore

logger = logging.getLogger(__name__)


def built_in() -> PostgresStore:
    section = config.current()
    return PostgresStore(section.ttl, Embedder(section.index) if section.index else None)


def for_requests() -> BaseStore:
    """The installed store for a request, which reports an outage at once, with no retries."""
    store = backends.store()
    if not isinstance(store, PostgresStore):
        return store
    direct = copy(store)
    direct.retries = False
    return direct


@asynccontextmanager
async def store_lifespan(role: Role) -> AsyncIterator[None]:
    """Open the app's own store, or prepare the built-in one's index, while a process serves."""
    async with AsyncExitStack() as stack:
        if path := config.current().path:
            if encryption.covers_documents():
                raise ConfigError(
                    "store.path: encryption.path and LANGGRAPH_AES_JSON_KEYS cannot encrypt "
                    "another store's values. Use the built-in store."
                )
            _warn_of_unused_keys()
            backends.installed.store = await _open_custom(path, stack)
        elif role != "scheduler":
            await _check_index(backends.store())
        yield


async def _check_index(store: BaseStore) -> None:
    if isinstance(store, PostgresStore) and (embedder := store.embedder):
        await asyncio.to_thread(lambda: embedder.model)
        await db.run(db.retry_during_outage, vectors.prepare, embedder.dims)


def _warn_of_unused_keys() -> None:
    for key in sorted(config.current().model_fields_set & {"index", "ttl"}):
        logger.warning("store.%s has no effect: the store of store.path does that itself", key)


async def _open_custom(path: str, stack: AsyncExitStack) -> BaseStore:
    store = usercode.load(path, "store.path")
    try:
        store = await usercode.open_instance(store, BaseStore, stack)
        await store.asearch(("agentserver", "probe"), limit=1)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ConfigError(f"{project.current().path}: store.path ({path}): {cause}") from None
    if isinstance(store, InMemoryStore):
        logger.warning(
            "store.path gives an InMemoryStore: the API and each worker will see only their own "
            "items. Remove the key to share them"
        )
    return store
