"""The process's one lasting event loop, and the way to it from synchronous code."""

import asyncio
import logging
import os
import threading
from collections.abc import Awaitable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from agentserver import db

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


def get() -> asyncio.AbstractEventLoop:
    """The process's loop, which is started at its first use."""
    global _loop
    if _loop is None:  # Checked before the lock too, since signal handlers come here.
        with _lock:
            _loop = _loop or start_loop("loop")
    return _loop


def start_loop(name: str) -> asyncio.AbstractEventLoop:
    started = asyncio.new_event_loop()
    threading.Thread(target=_keep_running, args=(started,), name=name, daemon=True).start()
    return started


def spawn(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, get())


def call(awaitable: Awaitable[T]) -> T:
    """Wait for async user code from a request thread, which gives up its connection meanwhile."""

    async def guarded() -> T:
        try:
            return await awaitable
        except SystemExit as error:
            raise UserCodeExited(f"sys.exit({error.code!r}) was called") from error

    db.release_for_user_code()
    return spawn(guarded()).result()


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
