"""The ASGI protocols that the server speaks."""

from channels.routing import ProtocolTypeRouter
from starlette.types import ASGIApp, Receive, Scope, Send

from agentserver.project.env import ConfigError
from agentserver.serving import middleware
from agentserver.serving.process import serving


def asgi_application() -> ASGIApp:
    return ProtocolTypeRouter(
        {"http": middleware.application, "websocket": middleware.application, "lifespan": _lifespan}
    )


async def _lifespan(scope: Scope, receive: Receive, send: Send) -> None:
    await receive()
    try:
        async with serving("api"):
            await send({"type": "lifespan.startup.complete"})
            await receive()
    except ConfigError as error:
        await send({"type": "lifespan.startup.failed", "message": str(error)})
    else:
        await send({"type": "lifespan.shutdown.complete"})
