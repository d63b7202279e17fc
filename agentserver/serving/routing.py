"""The ASGI protocols that the server speaks."""

from channels.routing import ProtocolTypeRouter
from starlette.types import ASGIApp, Receive, Scope, Send

from agentserver.core.env import ConfigError
from agentserver.serving.front import http_application
from agentserver.serving.process import serving


def asgi_application() -> ASGIApp:
    return ProtocolTypeRouter(
        {"http": http_application(), "websocket": _refuse_socket, "lifespan": _lifespan}
    )


async def _refuse_socket(scope: Scope, receive: Receive, send: Send) -> None:
    await send({"type": "websocket.close"})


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
