"""A whole deployment inside a script's process. Django is set up here, so imports come late."""

import asyncio
import json
import logging
import os
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from django.conf import settings
from django.core.management import call_command
from django.db import connections
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.func import entrypoint
from langgraph.pregel import Pregel
from starlette.types import ASGIApp, Receive, Scope, Send

from agentserver import startup
from agentserver.embedded import EmbeddedServices
from agentserver.embedded.devserver import GRACE_PERIOD
from agentserver.project import addresses, env, nameclashes
from agentserver.protocols.invocations.hooks import Hooks

logger = logging.getLogger(__name__)

_DEFAULT_GRACE_SECONDS = 30
# Sessions are derived from the graph's name, so it must never change.
_CONFIG = {"graphs": {"agent": f"{__name__}:graph"}, "invocations": {"host": f"{__name__}:host"}}

graph: Pregel
host: Hooks


@asynccontextmanager
async def running(hosted: Hooks, grace_seconds: float | None) -> AsyncIterator[ASGIApp]:
    """Services, migrations and a worker. Gives the application that answers requests."""
    global graph, host
    if settings.configured:
        raise RuntimeError("Django is already set up: a process can host only one server, once.")
    graph, host = _as_graph(hosted.graph), hosted
    with ExitStack() as stack:
        stack.enter_context(_configured(grace_seconds))
        await asyncio.to_thread(_prepare, stack)

        from agentserver.serving import middleware, process, scheduler
        from runs import wakeups
        from runs.execution.worker import Worker

        async with (
            process.serving("api"),
            scheduler.in_this_process(wakeups.QUEUE),
            Worker(settings.N_JOBS_PER_WORKER).running(),
        ):
            yield middleware.application


def install_reactor() -> None:
    """Put Daphne on the running loop, where the script's clients work."""
    from twisted.internet import asyncioreactor

    if "twisted.internet.reactor" in sys.modules:
        raise RuntimeError("Twisted is already set up: a process can host only one server, once.")
    asyncioreactor.install(asyncio.get_running_loop())


def listening(
    app: ASGIApp, state: Mapping[str, Any], address: str, port: int
) -> AbstractAsyncContextManager[None]:
    from agentserver.serving import daphne

    async def with_state(scope: Scope, receive: Receive, send: Send) -> None:
        await app({**scope, "state": dict(state)}, receive, send)

    return daphne.listening(with_state, address, port)


def _as_graph(runnable: Runnable) -> Pregel:
    if isinstance(runnable, Pregel):
        return runnable

    async def agent(given: Any, config: RunnableConfig) -> Any:
        return await runnable.ainvoke(given, config)

    return entrypoint()(agent)


@contextmanager
def _configured(grace_seconds: float | None) -> Iterator[None]:
    os.environ.setdefault(GRACE_PERIOD, str(_DEFAULT_GRACE_SECONDS))
    if grace_seconds is not None:
        os.environ[GRACE_PERIOD] = str(grace_seconds)
    os.environ.pop("LANGSERVE_GRAPHS", None)  # It would replace the graph that the script hosts.
    with TemporaryDirectory() as directory:
        path = Path(directory, "langgraph.json")
        path.write_text(json.dumps(_CONFIG))
        os.environ["AGENTSERVER_CONFIG"] = str(path)
        yield


def _prepare(stack: ExitStack) -> None:
    postgres, redis = addresses.POSTGRES.find(os.environ), addresses.REDIS.find(os.environ)
    services = EmbeddedServices(
        env.text("AGENTSERVER_STATE_ROOT", ".agentserver"),
        postgres=not postgres.uri,
        valkey=not redis.uri,
    )
    if services.by_variable:
        stack.enter_context(services)
        os.environ.update(addresses.embedded_variables(services.environ, os.environ))
    nameclashes.allow_in([Path(sys.path[0]).resolve()])  # The script's directory.
    startup.set_up()
    for address in (postgres, redis):
        if address.skipped and not address.uri:
            logger.warning("%s, so an embedded one is used", "; ".join(address.skipped))
    call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
    connections.close_all()
