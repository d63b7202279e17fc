"""Loading the app's code as a process starts, and holding what that code needs open."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from agentserver import graphs
from agentserver.auth import apikeys, authenticator, callers
from agentserver.background.lifespan import Role
from agentserver.db.encryption import handlers as encryption_handlers
from agentserver.project import http
from agentserver.protocols.ui import builds as ui_builds
from agentserver.serving import customapp, loopback, middleware, origins, unsupported

logger = logging.getLogger(__name__)


def load(role: Role) -> None:
    unsupported.check()
    http.config()
    loopback.install(role)
    encryption_handlers.load()
    if role == "scheduler":
        graphs.load_only_python()
    graphs.load()
    authenticator.current()
    if role != "scheduler":
        middleware.middleware_stack()
    if role == "api":
        ui_builds.current()
    if role == "api" and (app := customapp.load()):
        customapp.warn_of_hidden_routes(app)


@asynccontextmanager
async def running(role: Role) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        if role == "api" and not callers.app_rules():
            await stack.enter_async_context(apikeys.watch_required())
        if role != "scheduler" and (app := customapp.load()):
            await stack.enter_async_context(customapp.lifespan(app))
        yield


def warn_if_exposed(host: str) -> None:
    if not (callers.app_rules() or apikeys.required or origins.is_loopback(host)):
        logger.warning(
            "NO AUTHENTICATION: anyone who can reach %s can run your graphs and read every "
            "thread. Run `agentserver apikey create NAME`, or set auth.path in the config.",
            host,
        )
