"""Recording the steps of one attempt. It knows nothing of the library that runs the graph.

Whatever runs a graph tells a `Recorder` when each step starts and ends, from any thread. After a
tool's start and a model call's end it also waits for `stored()`, so that a crash can hide neither a
tool that ran nor an answer that was paid for.
"""

import threading
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from agentserver.db import encryption
from agentserver.encoding import Json, dumps
from runs.models import Run
from runs.steps import spans, tracebacks, usage, writer
from runs.steps.models import StepKind, StepStatus
from runs.steps.usage import RunLimitReached, Spending, Usage
from runs.steps.writer import Batch

_LONGEST_NAME = 200
_ERRORS_REMEMBERED = 100


@dataclass(eq=False, slots=True)
class LiveStep:
    """A step as its worker knows it. Times are in seconds since 1970, on the database's clock."""

    number: int
    kind: str
    name: str
    parent: "LiveStep | None"
    started_at: float
    details: Json
    """More columns of its row."""
    status: str = StepStatus.RUNNING
    ended_at: float | None = None
    first_token_at: float | None = None
    children: "set[LiveStep]" = field(default_factory=set)
    """Those that are under way."""
    was_refused: bool = False
    """A limit kept a model call in it from starting."""
    span: Any = None

    @property
    def nodes(self) -> str:
        """The nodes that it is in, and itself if it is one, as in "outer/inner"."""
        outer = self.parent.nodes if self.parent else ""
        if self.kind != StepKind.NODE:
            return outer
        return f"{outer}/{self.name}" if outer else self.name


class Recorder:
    def __init__(self, run: Run, claimed_at: float) -> None:
        self.run, self.spending = run, Spending()
        self.refusal: RunLimitReached | None = None
        self._clock_offset = run.updated_at.timestamp() - claimed_at
        self._lock = threading.RLock()
        self._count = 0
        self._open: set[LiveStep] = set()
        self._changed: set[LiveStep] = set()
        self._calls: list[Json] = []
        self._errors: deque[tuple[BaseException, str]] = deque(maxlen=_ERRORS_REMEMBERED)
        self._cut: list[LiveStep] | None = None
        self._late_tools: list[LiveStep] = []
        self._is_closed = False

    # For whatever runs the graph.

    def start(self, kind: str, name: str, parent: LiveStep | None, **details: Any) -> LiveStep:
        """Begin a step. It raises `RunLimitReached` if the step may not begin."""
        with self._lock:
            if kind == StepKind.MODEL and not self.refusal:
                self.refusal = self.spending.limit_reached()
            if self.refusal and kind != StepKind.TOOL:
                self._errors.append((self.refusal, parent.nodes if parent else ""))
                while parent:
                    parent.was_refused, parent = True, parent.parent
                raise self.refusal
            self._count += 1
            step = LiveStep(self._count, kind, name[:_LONGEST_NAME], parent, self._now(), details)
            self._open.add(step)
            if parent:
                parent.children.add(step)
            if self._cut is not None:
                self._cut.append(step)
                if self._is_closed and kind == StepKind.TOOL:  # Synchronous code goes on.
                    self._late_tools.append(step)
            spans.start(self.run, step)
            self._changed.add(step)
        writer.soon(self)
        return step

    def first_token(self, step: LiveStep) -> None:
        with self._lock:
            step.first_token_at = self._now()
            self._changed.add(step)
        writer.soon(self)

    def end(
        self,
        step: LiveStep,
        status: str,
        error: BaseException | None = None,
        used: Usage | None = None,
    ) -> None:
        """End a step. What a model call `used` counts even if its attempt is long over."""
        used = used and usage.priced(self.run, used)
        with self._lock:
            if used:
                self.spending.add(used)
                self._calls.append(writer.call_row(self.run, step.number, used))
            if error and step.kind == StepKind.NODE and not self._is_closed:
                self._errors.append((error, step.nodes))
            # Synchronous code goes on after a stop, but the run has no use for its result.
            if step in self._open or self._cut is None:
                self._end(step, status, error, used)
        if step.kind == StepKind.TOOL:
            writer.now(self)  # Or a crash would leave it among those in flight.
        else:
            writer.soon(self)

    def stored(self) -> Future[None]:
        """Done when all that has happened is in the database, or cannot be for now."""
        return writer.now(self)

    # For the executor.

    def stop(self) -> None:
        """Note which steps are under way, since the attempt is about to be cut short."""
        with self._lock:
            if self._cut is None and not self._is_closed:
                self._cut = list(self._open)

    def close(self) -> None:
        """End the steps that the graph has left open."""
        with self._lock:
            self._is_closed = True
            self._errors.clear()
            while self._open:
                self._end(next(iter(self._open)), StepStatus.INTERRUPTED)

    def node_that_raised(self, error: BaseException) -> str | None:
        with self._lock:
            return next((nodes for raised, nodes in self._errors if _same(raised, error)), None)

    def in_flight(self) -> Json:
        """The steps that a stop cut short, as `InFlight.steps` holds them."""
        with self._lock:
            return _as_in_flight(self._cut or ())

    def hand_over(self) -> Batch | None:
        """Take the unstored steps from the writer, unless it has more than steps to write."""
        with self._lock:
            has_more = self._calls or self._late_tools
            return self.take() if not has_more and writer.withdraw(self) else None

    # For the writer.

    def take(self) -> Batch:
        """What has changed since the last time."""
        with self._lock:
            changed, self._changed = self._changed, set()
            calls, self._calls = self._calls, []
            late, self._late_tools = self._late_tools, []
            return Batch([self._row(step) for step in changed], calls, _as_in_flight(late))

    def _row(self, step: LiveStep) -> Json:
        return {
            "run_id": self.run.pk,
            "attempt": self.run.attempt,
            "number": step.number,
            "parent": step.parent and step.parent.number,
            "kind": step.kind,
            "name": step.name,
            "status": step.status,
            "started_at": step.started_at,
            "ended_at": step.ended_at,
            "first_token_at": step.first_token_at,
            **step.details,
        }

    def _end(
        self,
        step: LiveStep,
        status: str,
        error: BaseException | None = None,
        used: Usage | None = None,
    ) -> None:
        for child in list(step.children):  # Not every cancelled step says so.
            self._end(child, StepStatus.INTERRUPTED)
        step.status, step.ended_at = status, self._now()
        if error:
            # A step may end on a thread that knows nothing of the run.
            with encryption.under(encryption.context_of(self.run.config)):
                step.details["error"] = encryption.seal_json(dumps(tracebacks.described(error)))
        if step.parent:
            step.parent.children.discard(step)
        self._open.discard(step)
        self._changed.add(step)
        spans.end(step, error, used)

    def _now(self) -> float:
        return time.monotonic() + self._clock_offset


def _same(one: BaseException, other: BaseException) -> bool:
    """An error from another process is built anew each time that it is reported."""
    stack = getattr(one, "stack", None)
    return one is other or (isinstance(stack, str) and stack == getattr(other, "stack", None))


def _as_in_flight(steps: Iterable[LiveStep]) -> Json:
    return {
        str(step.number): {
            "kind": step.kind,
            "name": step.name,
            "parent": step.parent and step.parent.number,
            "started_at": step.started_at,
            **{name: step.details.get(name) for name in writer.PLACE_OF_A_CALL},
        }
        for step in steps
    }
