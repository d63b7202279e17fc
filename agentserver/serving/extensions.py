"""Loading the app's code as a process starts, and holding what that code needs open."""

import ipaddress
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from agentserver.core import auth, graphs, http
from agentserver.core.lifespan import Role
from agentserver.protocols.ui import builds as ui_builds
from agentserver.serving import apikeys, authenticator, customapp, front, loopback, unsupported

logger = logging.getLogger(__name__)


def load(role: Role) -> None:
    unsupported.check()
    http.config()
    loopback.install(role)
    graphs.load()
    authenticator.current()
    if role != "scheduler":
        front.doors()
    if role == "api":
        ui_builds.current()
    if role == "api" and (app := customapp.load()):
        customapp.warn_of_hidden_routes(app)


@asynccontextmanager
async def running(role: Role) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        if role == "api" and not auth.app_rules():
            await stack.enter_async_context(apikeys.watching())
        if role != "scheduler" and (app := customapp.load()):
            await stack.enter_async_context(customapp.lifespan(app))
        yield


def warn_if_exposed(host: str) -> None:
    if not (auth.app_rules() or apikeys.required or _is_loopback(host)):
        logger.warning(
            "NO AUTHENTICATION: anyone who can reach %s can run your graphs and read every "
            "thread. Run `agentserver apikey create NAME`, or set auth.path in the config.",
            host,
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
