"""Telling the supervisor which nodes a run is in, so that a fatal one can be named afterwards."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from runs import losses
from runs.models import Run

listeners: list[Callable[[str, list[str] | None], None]] = []
"""They get a run's id and its nodes before those begin, and None when the attempt is over."""

_current: ContextVar[BaseCallbackHandler | None] = ContextVar("whereabouts", default=None)


@contextmanager
def followed(run: Run) -> Iterator[None]:
    """Follow the graph that runs inside the block, if it is a suspect or out of retries."""
    if not (listeners and (run.suspect or losses.may_end_here(run))):
        yield
        return
    _register()
    outer = _current.set(follower := _Follower(str(run.pk)))
    follower.tell()
    try:
        yield
    finally:
        _current.reset(outer)
        follower.close()


@cache
def _register() -> None:
    register_configure_hook(_current, inheritable=True)


class _Follower(BaseCallbackHandler):
    run_inline = ignore_llm = ignore_chat_model = ignore_retriever = True

    def __init__(self, run_id: str) -> None:
        self._run_id, self._is_closed = run_id, False
        self._lock = threading.RLock()
        self._tasks: dict[UUID, str] = {}
        """The namespace of each node that is under way, as in "outer:id|inner:id"."""

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, metadata: Any = None, **_: Any
    ) -> None:
        namespace = (metadata or {}).get("langgraph_checkpoint_ns")
        with self._lock:
            if namespace and namespace not in self._tasks.values():
                self._tasks[run_id] = namespace
                self.tell()

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        with self._lock:
            if self._tasks.pop(run_id, None):
                self.tell()

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self.on_chain_end(None, run_id=run_id)

    def tell(self) -> None:
        spaces = self._tasks.values()
        innermost = [one for one in spaces if not any(two.startswith(f"{one}|") for two in spaces)]
        for listener in listeners if not self._is_closed else ():
            listener(self._run_id, sorted({_path(namespace) for namespace in innermost}))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for listener in listeners:
                listener(self._run_id, None)


def _path(namespace: str) -> str:
    return "/".join(part.partition(":")[0] for part in namespace.split("|") if ":" in part)
