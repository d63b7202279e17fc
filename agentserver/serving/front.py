"""What stands between the ASGI server and the views."""

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from agentserver.core import env
from agentserver.core.auth import UNRESTRICTED
from agentserver.serving.consumers import ViewConsumer, api_view, site_view

_EXPOSED = ["x-pagination-total", "x-pagination-next", "content-location", "location"]


def http_application() -> ASGIApp:
    site = ViewConsumer.as_asgi(view=site_view)
    views = ViewConsumer.as_asgi(view=api_view)

    async def identified(scope: Scope, receive: Receive, send: Send) -> None:
        await views({**scope, "caller": UNRESTRICTED}, receive, send)

    api = CORSMiddleware(
        identified,
        allow_origins=env.items("CORS_ALLOW_ORIGINS", "*"),
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=_EXPOSED,
    )

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        # The admin gets no CORS headers, and its cookie means nothing to the API.
        is_site = f"{scope['path']}/".startswith(("/admin/", "/static/"))
        await (site if is_site else api)(scope, receive, send)

    return application
