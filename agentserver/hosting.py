"""`InvocationsHostServer`: one runnable, served from a script. Importing it needs no Django."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from langchain_core.runnables import Runnable
from starlette.applications import Starlette
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from agentserver.project import env
from agentserver.protocols.invocations.hooks import Hooks, InvocationsOptions
from agentserver.serving import standalone

__all__ = ["InvocationsHostServer", "InvocationsOptions"]

_PATHS = ("/readiness", "/invocations", "/invocations/{id}", "/invocations/{id}/cancel")
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class InvocationsHostServer(Hooks):
    """Serves the Invocations protocol. Subclass it to change the hooks; see docs/invocations.md."""

    def __init__(
        self,
        graph: Runnable,
        *,
        output_parser: Callable[[Any], str] | None = None,
        options: Any = None,
        app: Starlette | None = None,
        applicationinsights_connection_string: str | None = None,
        graceful_shutdown_timeout: float | None = None,
    ) -> None:
        if applicationinsights_connection_string:
            raise ValueError("applicationinsights_connection_string is not supported.")
        super().__init__(graph, output_parser=output_parser, options=options)
        self._grace_seconds = graceful_shutdown_timeout
        self._app, self._views = app or Starlette(), _Views()
        self._app.router.routes.extend(Route(path, self._views) for path in _PATHS)
        self._own_lifespan = self._app.router.lifespan_context
        self._app.router.lifespan_context = self._lifespan

    @property
    def app(self) -> Starlette:
        """For any ASGI server. Its lifespan runs the services and the worker."""
        return self._app

    def run(self, host: str = "0.0.0.0", port: int | None = None) -> None:
        """Serve until SIGTERM or SIGINT."""
        asyncio.run(self.run_async(host, port))

    async def run_async(self, host: str = "0.0.0.0", port: int | None = None) -> None:
        """Serve on the running loop, which the graph shares, until a signal or a cancel."""
        if port is None:
            port = env.integer("PORT", 8088, most=65535)
        standalone.install_reactor()
        with _stop_signals() as stopped:
            async with (
                self._app.router.lifespan_context(self._app) as state,
                standalone.listening(self._app, state or {}, host, port),
            ):
                # Not passed through the lifespans, whose clean-up is seldom in a `finally`.
                with suppress(asyncio.CancelledError):
                    await stopped.wait()
            if not stopped.is_set():
                raise asyncio.CancelledError

    @asynccontextmanager
    async def _lifespan(self, app: Any) -> AsyncIterator[Any]:
        async with (
            self._own_lifespan(app) as state,
            standalone.running(self, self._grace_seconds) as self._views.started,
        ):
            yield state


class _Views:
    """An ASGI app that passes requests to the server once the lifespan has started it."""

    started: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.started is None:
            raise RuntimeError("InvocationsHostServer.app needs a server that runs its lifespan.")
        await self.started(scope, receive, send)


@contextmanager
def _stop_signals() -> Iterator[asyncio.Event]:
    loop, stopped = asyncio.get_running_loop(), asyncio.Event()
    numbers = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()

    def stop(*_: Any) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)  # A second signal ends the process at once.
        loop.call_soon_threadsafe(stopped.set)

    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield stopped
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
