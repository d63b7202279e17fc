"""Code that goes on after its attempt has ended: a sync node, or a task that ignores its cancel.

Nothing can stop such code but the end of its process.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from django.conf import settings

from agentserver.db.appconnections import ClosingExecutor

P = ParamSpec("P")
T = TypeVar("T")

Work = Future[Any] | asyncio.Future[Any]

_unfinished: ContextVar[set[Work]] = ContextVar("unfinished")


@contextmanager
def noting(unfinished: set[Work]) -> Iterator[None]:
    """Keep in a set the work that the code inside the block has started, until that work ends."""
    outer = _unfinished.set(unfinished)
    try:
        yield
    finally:
        _unfinished.reset(outer)


def note(work: Work) -> None:
    if (unfinished := _unfinished.get(None)) is not None:
        unfinished.add(work)
        work.add_done_callback(unfinished.discard)


class NodeThreads(ClosingExecutor):
    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        note(job := super().submit(function, *args, **kwargs))
        return job


class Leftovers:
    """What the stopped attempts of one process have left going."""

    def __init__(self) -> None:
        self._left: list[tuple[float, str, set[Work]]] = []

    def __bool__(self) -> bool:
        return any(unfinished for _, _, unfinished in self._left)

    def add(self, run_id: object, unfinished: set[Work]) -> None:
        every = [*self._left, (time.monotonic(), str(run_id), unfinished)]
        self._left = [each for each in every if each[2]]

    def overdue(self) -> str | None:
        """The id of a run whose code has had long enough to end by itself."""
        long_ago = time.monotonic() - settings.STALL_SECONDS
        late = (run_id for at, run_id, unfinished in self._left if unfinished and at < long_ago)
        return next(late, None) if settings.STALL_SECONDS else None
