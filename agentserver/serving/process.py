"""Starting and ending any serving process."""

import asyncio
import gc
import logging
import os
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.urls import get_resolver

from agentserver import db, project, redis
from agentserver.auth.models import Secret
from agentserver.background import eventloop, lifespan
from agentserver.background.lifespan import Role
from agentserver.db import DATABASE_FAULTS
from agentserver.db.appconnections import ClosingExecutor
from agentserver.events import writer
from agentserver.project import addresses, env
from agentserver.project.env import ConfigError
from agentserver.serving import extensions
from agentserver.serving.monitoring import reporting

logger = logging.getLogger(__name__)

_MOST_USER_THREADS = 1000
_EXIT_SECONDS = 5


@asynccontextmanager
async def serving(
    role: Role, *, supervised: bool = False, checked: bool = False
) -> AsyncIterator[None]:
    """Check the project and the database, then hold the apps' resources open.

    A `supervised` process leaves the pulse file to its supervisor. `checked` says that an earlier
    process of the same program has found the database up to date.
    """
    eventloop.adopt(asyncio.get_running_loop())
    # Sync handlers and factories run here, and a slow one must not make another wait.
    asyncio.get_running_loop().set_default_executor(ClosingExecutor(_MOST_USER_THREADS, "user"))
    _check_configuration()
    # Off the loop, since modules that call asyncio.run() as they load are common.
    await asyncio.to_thread(extensions.load, role)
    if not checked:
        await db.run(_check_database)
    await db.run(_share_the_secret_key)
    redis.start_watching()
    async with reporting.running(role), lifespan.holding(role), extensions.running(role):
        if role == "api":
            get_resolver().check()
        gc.freeze()  # What is loaded by now stays, so the collector need not keep visiting it.
        pulse = asyncio.create_task(asyncio.sleep(0) if supervised else _pulse())
        yield
        pulse.cancel()
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*map(asyncio.wrap_future, writer.flush_all())), 3)


@contextmanager
def held(
    resource: AbstractAsyncContextManager[Any], wait: Callable[[Coroutine[Any, Any, Any]], Any]
) -> Iterator[None]:
    """Hold an async resource around blocking code. One task enters and leaves, as anyio needs."""
    entered, released = asyncio.Event(), asyncio.Event()

    async def hold() -> None:
        async with resource:
            entered.set()
            await released.wait()

    async def enter() -> asyncio.Task[None]:
        holder = asyncio.create_task(hold())
        holder.add_done_callback(lambda _: entered.set())
        await entered.wait()
        if holder.done():
            holder.result()
        return holder

    async def leave() -> None:
        released.set()
        await holder

    holder = wait(enter())
    try:
        yield
    finally:
        wait(leave())


def hold(*resources: AbstractAsyncContextManager[Any]) -> ExitStack:
    """Enter resources on the process's loop for a Celery program, until the result is closed."""
    with ExitStack() as stack:
        try:
            for resource in resources:
                stack.enter_context(held(resource, lambda work: eventloop.spawn(work).result()))
        except ConfigError as error:
            sys.exit(f"agentserver: {error}")  # Celery would bury it in a traceback.
        return stack.pop_all()


def exit_soon(status: int) -> None:
    """Bound the exit. Python waits for every thread, and a cancelled sync node may never return."""
    deadline = threading.Timer(_EXIT_SECONDS, os._exit, [status])
    deadline.daemon = True
    deadline.start()


def touch_pulse_file() -> None:
    """Keep a file fresh, for health checks of processes that have no port."""
    if path := env.text("AGENTSERVER_PULSE_FILE"):
        try:
            Path(path).touch()
        except OSError as error:
            logger.warning("AGENTSERVER_PULSE_FILE: %s", error)


async def _pulse() -> None:
    while True:
        touch_pulse_file()
        await asyncio.sleep(5)


def _check_configuration() -> None:
    current = project.current()
    if not current.graphs:
        raise ConfigError(
            f"There is no {current.path}. Name the file with --config. "
            "An image may set LANGSERVE_GRAPHS instead."
        )
    for key in current.from_variables:
        logger.info("The config's %s section comes from %s", key, current.source_of(key))
    for warning in current.env_warnings:
        logger.warning("%s", warning)
    for kind, address in (
        (addresses.POSTGRES, settings.DATABASE_ADDRESS),
        (addresses.REDIS, settings.REDIS_ADDRESS),
    ):
        if not address.uri:
            raise ConfigError(kind.missing(address))
        for reason in address.skipped:
            logger.warning("%s, so %s is used", reason, address.variable)


def _check_database() -> None:
    try:
        migrations = MigrationExecutor(connection)
    except DATABASE_FAULTS as error:
        raise ConfigError(f"{settings.DATABASE_ADDRESS.variable}: {error}") from None
    if migrations.migration_plan(migrations.loader.graph.leaf_nodes()):
        raise ConfigError("The database is not up to date. Run `agentserver migrate`.")


def _share_the_secret_key() -> None:
    if settings.SECRET_KEY == settings.RANDOM_SECRET_KEY:
        settings.SECRET_KEY = Secret.named("django")
