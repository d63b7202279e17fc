"""A bounded pool of lasting threads."""

import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

Job = Callable[[], None]


class Pool:
    """The thread that worked last takes the next job. Jobs must not raise.

    `ThreadPoolExecutor` takes its threads in turn, so each job would find the processor's caches
    cold, for its thread and for that thread's PostgreSQL backend.
    """

    def __init__(self, most_threads: int, name: str) -> None:
        self._most_threads, self._name = most_threads, name
        self._lock = threading.Lock()
        self._idle: list[SimpleQueue[Job]] = []
        self._backlog: deque[Job] = deque()
        self.threads = 0

    @property
    def busy(self) -> int:
        return self.threads - len(self._idle)

    def put(self, job: Job) -> bool:
        """False if the job has to wait for a thread."""
        with self._lock:
            if not self._idle and self.threads < self._most_threads:
                self._grow()
            if not self._idle:
                self._backlog.append(job)
                return False
            inbox = self._idle.pop()
        inbox.put(job)
        return True

    def _grow(self) -> None:
        inbox: SimpleQueue[Job] = SimpleQueue()
        name = f"{self._name}_{self.threads}"
        try:
            threading.Thread(target=self._work, args=(inbox,), name=name, daemon=True).start()
        except RuntimeError:  # The system allows no more threads. Those there are will do.
            if not self.threads:
                raise
        else:
            self.threads += 1
            self._idle.append(inbox)

    def _work(self, inbox: SimpleQueue[Job]) -> None:
        while True:
            inbox.get()()
            with self._lock:
                if self._backlog:
                    inbox.put(self._backlog.popleft())
                else:
                    self._idle.append(inbox)
