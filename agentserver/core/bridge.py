"""The process's one lasting event loop, and the way to it from synchronous code."""

import asyncio
import logging
import os
import threading
from collections.abc import Awaitable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from agentserver.core import db

logger = logging.getLogger(__name__)

T = TypeVar("T")

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


class UserCodeExited(Exception):
    """A user's code called `sys.exit()`, which must not end the server."""


def adopt(running: asyncio.AbstractEventLoop) -> None:
    """Use the ASGI server's loop rather than start another."""
    global _loop
    _loop = running


def loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            _loop = start_loop("loop")
        return _loop


def start_loop(name: str) -> asyncio.AbstractEventLoop:
    started = asyncio.new_event_loop()
    threading.Thread(target=_keep_running, args=(started,), name=name, daemon=True).start()
    return started


def spawn(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, loop())


def call(awaitable: Awaitable[T]) -> T:
    """Wait for async code. Its database work comes back to this thread and its transaction."""
    loan = db.Loan()

    async def with_loan() -> T:
        db.current_loan.set(loan)
        try:
            return await awaitable
        except SystemExit as error:
            raise UserCodeExited(f"sys.exit({error.code!r}) was called") from error

    future = spawn(with_loan())
    future.add_done_callback(lambda _: loan.end())
    loan.serve()
    return future.result()


def _keep_running(target: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(target)
    while True:
        try:
            target.run_forever()
        except (SystemExit, KeyboardInterrupt):
            continue  # asyncio lets these out of a task, which still ends with them as its error.
        except BaseException:
            logger.exception("The event loop failed")
        # Leases must not go on being renewed for runs that nothing executes.
        logger.critical("The event loop has stopped, so this process exits")
        os._exit(1)
