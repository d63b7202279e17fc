"""What a node can learn about its turn, as `config["configurable"]["invocation_context"]`."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NoReturn

from runs.execution.attempt import Attempt
from runs.models import Cause


class _Signal(asyncio.Event):
    """An event that reads as set as soon as its source is, so a cancelled node can ask why."""

    def __init__(self, source: Future[Any], applies: Callable[[], bool]) -> None:
        super().__init__()
        self._applies = applies
        loop = asyncio.get_running_loop()
        source.add_done_callback(lambda _: applies() and loop.call_soon_threadsafe(self.set))

    def is_set(self) -> bool:
        return super().is_set() or self._applies()


class InvocationContext:
    """A turn's input, how it was entered, and its cancel and shutdown signals."""

    retry_attempt = 0
    """A turn that fails is not retried."""

    def __init__(self, attempt: Attempt) -> None:
        run, given = attempt.run, attempt.run.options.input
        self._attempt = attempt
        self.input: dict[str, Any] = given["turn"]
        self.task_id, self.input_id = str(run.thread_id), self.input["invocation_id"]
        self.recovery_count = run.attempt - 1
        first_entry = "fresh" if given["first"] else "resumed"
        self.entry_mode = "recovered" if self.recovery_count else first_entry
        self.is_steered_turn: bool = given["steered"]
        self.cancel = _Signal(attempt.stopped, lambda: self._cause not in (None, Cause.SHUTDOWN))
        self.shutdown = _Signal(attempt.draining, attempt.draining.done)

    @property
    def cancel_requested(self) -> bool:
        return self._cause in (Cause.USER, Cause.STAFF, Cause.DISCONNECT)

    @property
    def timeout_exceeded(self) -> bool:
        return self._cause == Cause.TIMEOUT

    @property
    def pending_input_count(self) -> int:
        """How many turns wait. It is at most one, since each replaces the one before."""
        return int(self._cause == Cause.STRATEGY)

    async def exit_for_recovery(self) -> NoReturn:
        """Give the turn up now, for another worker to continue from its last checkpoint."""
        if not self.shutdown.is_set():
            raise RuntimeError("exit_for_recovery() may be called only once shutdown is set.")
        self._attempt.stop(Cause.SHUTDOWN)
        while True:
            await asyncio.Future()  # Until the attempt cancels this task.

    @property
    def _cause(self) -> str | None:
        return self._attempt.stopped.result() if self._attempt.stopped.done() else None
