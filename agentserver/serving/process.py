"""Starting and ending any serving process."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.urls import get_resolver

from agentserver.core import addresses, bridge, db, env, lifespan, project
from agentserver.core.appconnections import ClosingExecutor
from agentserver.core.env import ConfigError
from agentserver.core.errors import DATABASE_FAULTS
from agentserver.core.events import writer
from agentserver.core.lifespan import Role
from agentserver.core.models import Secret
from agentserver.serving import extensions
from agentserver.serving.monitoring import reporting

logger = logging.getLogger(__name__)


@asynccontextmanager
async def serving(role: Role) -> AsyncIterator[None]:
    """Check the project and the database, then hold the apps' resources open."""
    bridge.adopt(asyncio.get_running_loop())
    asyncio.get_running_loop().set_default_executor(ClosingExecutor(thread_name_prefix="app"))
    _check_configuration()
    # Off the loop, since modules that call asyncio.run() as they load are common.
    await asyncio.to_thread(extensions.load, role)
    await db.run(_check_database)
    async with reporting.running(role), lifespan.holding(role), extensions.running(role):
        if role == "api":
            get_resolver().check()
        gc.freeze()  # What is loaded by now stays, so the collector need not keep visiting it.
        pulse = asyncio.create_task(_show_a_pulse())
        yield
        pulse.cancel()
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.wrap_future(writer.flush()), 3)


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


async def _show_a_pulse() -> None:
    """For health checks of processes that have no port."""
    while path := env.text("AGENTSERVER_PULSE_FILE"):
        try:
            Path(path).touch()
        except OSError as error:
            logger.warning("AGENTSERVER_PULSE_FILE: %s", error)
        await asyncio.sleep(5)


def _check_configuration() -> None:
    current = project.current()
    if not current.graphs:
        raise ConfigError(f"There is no {current.path}. Name the file with --config.")
    for warning in current.env_warnings:
        logger.warning("%s", warning)
    for kind, address in (
        (addresses.POSTGRES, settings.DATABASE_ADDRESS),
        (addresses.REDIS, settings.REDIS_ADDRESS),
    ):
        if not address.uri:
            raise ConfigError(kind.missing(address))
        for reason in address.passed_over:
            logger.warning("%s, so %s is used", reason, address.variable)


def _check_database() -> None:
    try:
        migrations = MigrationExecutor(connection)
    except DATABASE_FAULTS as error:
        raise ConfigError(f"{settings.DATABASE_ADDRESS.variable}: {error}") from None
    if migrations.migration_plan(migrations.loader.graph.leaf_nodes()):
        raise ConfigError("The database is not up to date. Run `agentserver migrate`.")
    if settings.SECRET_KEY == settings.RANDOM_SECRET_KEY:
        settings.SECRET_KEY = Secret.named("django")
