"""Keeping one thread's slow work from holding up the events of other threads."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

_MOST_AT_ONCE = 4

Step = Callable[[], Any]


class Lanes:
    """Hands jobs on in each thread's order. Jobs wait only behind a slow one of their own thread.

    A lane is a daemon thread that lasts while it has work. A pool's would take no work at exit.
    """

    def __init__(self, hand_on: Callable[[Any], None]) -> None:
        self._hand_on = hand_on
        self._waiting: dict[str, deque[Step]] = {}
        self._lock, self._turns = threading.Lock(), threading.Semaphore(_MOST_AT_ONCE)

    def busy(self) -> list[str]:
        return list(self._waiting)

    def put(self, thread_id: str, job: Any) -> None:
        if thread_id in self._waiting:
            with self._lock:
                if steps := self._waiting.get(thread_id):
                    steps.append(lambda: job)
                    return
        self._hand_on(job)

    def put_slow(self, thread_id: str, make: Step) -> None:
        """Hand on the job that `make` gives. It must not raise."""
        with self._lock:
            steps = self._waiting.setdefault(thread_id, deque())
            steps.append(make)
            if len(steps) > 1:
                return
        threading.Thread(target=self._drain, args=[thread_id], name="pieces", daemon=True).start()

    def _drain(self, thread_id: str) -> None:
        steps = self._waiting[thread_id]
        while True:
            with self._turns:
                self._hand_on(steps[0]())
            with self._lock:
                steps.popleft()
                if not steps:
                    del self._waiting[thread_id]
                    return
