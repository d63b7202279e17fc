"""Opens and probes a checkpointer other than ours, and holds it for the life of the process."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib.util import find_spec
from typing import Any
from uuid import uuid4

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from agentserver import project
from agentserver.background import eventloop
from agentserver.background.lifespan import Role
from agentserver.db import encryption
from agentserver.project import usercode
from agentserver.project.env import ConfigError
from agentserver.runtime import backends
from threads.checkpoints import config
from threads.checkpoints.external import CAPABILITIES, ExternalSaver, implements
from threads.checkpoints.saver import Saver

logger = logging.getLogger(__name__)

REQUIRED = ("aget_tuple", "alist", "aput", "aput_writes", "adelete_thread")


@asynccontextmanager
async def checkpointer_lifespan(role: Role) -> AsyncIterator[None]:
    if config.backend() == "default":
        yield
        return
    # On a loop of its own, it can serve a synchronous call made from any other loop's thread.
    opened: Future[BaseCheckpointSaver] = Future()
    closing: Future[None] = Future()
    holder = asyncio.run_coroutine_threadsafe(
        _hold(opened.set_result, closing), eventloop.start_loop("checkpointer")
    )
    ended = asyncio.wrap_future(holder)
    either: list[asyncio.Future[Any]] = [asyncio.wrap_future(opened), ended]
    try:
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if ended.done():
            ended.result()  # Raises what kept it from opening.
        backends.installed.checkpointer = opened.result()
        yield
    finally:
        closing.set_result(None)
        with suppress(ConfigError):
            await ended


async def _hold(announce: Callable[[BaseCheckpointSaver], None], closing: Future[None]) -> None:
    """Keep the saver open, on one task from start to end, as some context managers require."""
    async with AsyncExitStack() as stack:
        mongo = config.backend() == "mongo"
        try:
            saver = await (_open_mongo(stack) if mongo else _open_custom(stack))
            served = await _served(saver)
        except ConfigError:
            raise
        except Exception as error:
            where = "LS_MONGODB_URI" if mongo else _custom_path()
            raise ConfigError(f"{where}: {type(error).__name__}: {error}") from None
        announce(served)
        await asyncio.wrap_future(closing)


async def _open_mongo(stack: AsyncExitStack) -> BaseCheckpointSaver:
    if not find_spec("langgraph.checkpoint.mongodb"):
        raise ConfigError("The mongo checkpointer needs Agent Server's extra `mongo`")
    from threads.checkpoints import mongo

    return stack.enter_context(mongo.connected())


async def _open_custom(stack: AsyncExitStack) -> BaseCheckpointSaver:
    named = usercode.load(config.section().path or "", "checkpointer.path")
    saver = await usercode.open_instance(named, BaseCheckpointSaver, stack)
    encrypts = saver.serde if isinstance(saver.serde, EncryptedSerializer) else None
    if encryption.enabled() and not encrypts:
        raise ConfigError(
            f"{_custom_path()}: LANGGRAPH_AES_KEY is set, but a custom checkpointer must encrypt "
            "for itself. Give it an EncryptedSerializer."
        )
    if config.section().serde:
        serde = config.serializer()
        saver.serde = EncryptedSerializer(encrypts.cipher, serde) if encrypts else serde
    return saver


async def _served(saver: BaseCheckpointSaver) -> BaseCheckpointSaver:
    """The saver that the process uses: the API could not read what a worker kept in memory."""
    if type(saver) is InMemorySaver and not isinstance(saver.serde, EncryptedSerializer):
        logger.warning("checkpointer.path gives an InMemorySaver, so the built-in one is used")
        return Saver(serde=saver.serde)
    if isinstance(saver, InMemorySaver):
        logger.warning(
            "checkpointer.path gives a kind of InMemorySaver: the API and each worker will see "
            "only their own checkpoints. Remove the key to share them"
        )
    await _probe(saver)
    return ExternalSaver(saver, asyncio.get_running_loop())


async def _probe(saver: BaseCheckpointSaver) -> None:
    name = type(saver).__name__
    if missing := [method for method in REQUIRED if not implements(saver, method)]:
        raise TypeError(f"{name} does not implement {', '.join(missing)}")
    await saver.aget_tuple({"configurable": {"thread_id": str(uuid4()), "checkpoint_ns": ""}})
    for method, feature in CAPABILITIES.values():
        if not implements(saver, method):
            logger.warning("%s has no %s, so %s will be refused", name, method, feature)


def _custom_path() -> str:
    return f"{project.current().path}: checkpointer.path ({config.section().path})"
