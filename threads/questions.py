"""The questions that a thread waits on: its interrupts, and when each was asked.

An answer counts only for a question that was asked before the answer was sent. An id alone cannot
tell that: a bare answer has none, and older LangGraph gives all of a node's questions the same.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from agentserver.encoding import Json, plain
from threads.models import Thread, ThreadStatus

_PAUSED = Q(resting_status=ThreadStatus.INTERRUPTED) | Q(waiting_since__isnull=False)


@dataclass(frozen=True)
class Question:
    value: Any
    asked_at: datetime
    earlier_answers: dict[str, int] = field(default_factory=dict)
    """How many answers each task that shows the question had been given when it was asked."""


@dataclass
class Asking:
    """A question as the worker saw it raised."""

    monotonic_time: float
    not_before: datetime
    """The same moment on the database's clock, reckoned from the claim. It may be too early."""
    earlier_answers: dict[str, int] = field(default_factory=dict)


def waiting(thread: Thread) -> dict[str, Question]:
    """The thread's questions, by interrupt id."""
    found, unrecorded = {}, {"at": thread.state_updated_at.isoformat()}
    for interrupt in (each for of_task in thread.interrupts.values() for each in of_task):
        record = (thread.asked or {}).get(interrupt["id"], unrecorded)
        asked_at = datetime.fromisoformat(record["at"])
        found[interrupt["id"]] = Question(interrupt["value"], asked_at, record.get("answers", {}))
    return found


def paused() -> QuerySet[Thread]:
    """The threads at a question or a breakpoint, and for which no run is executing or due."""
    return _at_rest().filter(_PAUSED)


def answerable() -> QuerySet[Thread]:
    """The threads that wait for an answer, and for which no run is executing or due."""
    return _at_rest().filter(waiting_since__isnull=False)


def _at_rest() -> QuerySet[Thread]:
    return Thread.objects.filter(Q(ready_at=None) | Q(ready_at__gt=Now()), running_run_id=None)


def record(thread: Thread, interrupts: Json, raised: Mapping[str, Asking]) -> None:
    """Set the interrupts of a locked thread. One that was waiting before keeps its time."""
    interrupts = plain(interrupts) if interrupts else {}
    before = waiting(thread) if thread.waiting_since and interrupts else {}
    asked: Json = {}
    for id_ in (each["id"] for of_task in interrupts.values() for each in of_task):
        question = _question(before.get(id_), raised.get(id_), thread.now)
        asked[id_] = {"at": question.asked_at.isoformat(), "answers": question.earlier_answers}
    thread.interrupts, thread.asked = interrupts, asked or None
    times = (datetime.fromisoformat(each["at"]) for each in asked.values())
    thread.waiting_since = min(times, default=None)


def _question(before: Question | None, raised: Asking | None, now: datetime) -> Question:
    if raised is None:
        return before or Question(None, now)
    counts = raised.earlier_answers.items()
    if before and all(before.earlier_answers.get(task, 0) == count for task, count in counts):
        return Question(None, before.asked_at, raised.earlier_answers)
    ago = timedelta(seconds=time.monotonic() - raised.monotonic_time)
    # A stall after the database told its time makes either reckoning too early, never too late.
    asked_at = min(max(now - ago, raised.not_before), now)
    return Question(None, asked_at, raised.earlier_answers)
