"""One attempt's checkpoint writes, in order and in few statements."""

import contextvars
import queue
import threading
import time
from concurrent.futures import Future
from functools import cache, partial

from agentserver import db
from threads.checkpoints import writing
from threads.checkpoints.fence import Fence
from threads.checkpoints.known import Known
from threads.checkpoints.writing import Change

LARGEST_BATCH = 200
GATHERING_SECONDS = 0.025
MOST_GATHERED = 16


class BatchWriter:
    """Stores changes one statement at a time. What arrives meanwhile goes together in the next."""

    def __init__(self, fence: Fence) -> None:
        self.fence = fence
        self._lock = threading.Lock()
        self._waiting: list[tuple[Change, Future[None] | None]] = []
        self._watchers: list[Future[None]] = []
        self._busy = self._timed = False
        self._failure: BaseException | None = None
        self.known = Known()
        # The timer's thread knows nothing of the run, such as the key that it writes under.
        self._context = contextvars.copy_context()

    def submit(self, change: Change) -> Future[None]:
        done = _uncancellable()
        with self._lock:
            self._waiting.append((change, done))
            self._start()
        return done

    def gather(self, change: Change) -> bool:
        """Take a change that nobody waits for, to go with those of the next few milliseconds.

        False if the database has fallen behind, or failed: the caller must `submit` and wait.
        """
        with self._lock:
            if self._failure or len(self._waiting) >= MOST_GATHERED:
                return False
            self._waiting.append((change, None))
            if not self._timed:
                self._timed = True
                _timer().put((time.monotonic() + GATHERING_SECONDS, self))
        return True

    def flush(self) -> Future[None] | None:
        """What to wait for, unless everything given so far is stored."""
        with self._lock:
            if not (self._waiting or self._busy or self._failure):
                return None
            self._watchers.append(done := _uncancellable())
            self._start()
        return done

    def time_is_up(self) -> None:
        with self._lock:
            self._timed = False
            if self._waiting:
                self._start()

    def _start(self) -> None:
        if not self._busy:
            db.submit(self._take_turn)
            self._busy = True

    def _take_turn(self) -> None:
        with self._lock:
            batch, self._waiting = self._waiting[:LARGEST_BATCH], self._waiting[LARGEST_BATCH:]
            watchers = [] if self._waiting else self._watchers[:]
            del self._watchers[: len(watchers)]
        error = self._failure or (self._write([change for change, _ in batch]) if batch else None)
        with self._lock:
            if error and not all(done for _, done in batch):
                self._failure = error  # Nobody heard of it, so later changes may build on these.
            self._busy = False
            if self._waiting or self._watchers:
                self._start()  # To the back of the queue, behind other runs.
        for _, done in batch:
            if done:
                _resolve(done, error)
        for done in watchers:
            _resolve(done, self._failure)

    def _write(self, changes: list[Change]) -> BaseException | None:
        try:
            store = partial(writing.store, changes, self.fence, self.known, db.retry_during_outage)
            self._context.run(store)
        except BaseException as error:
            return error
        return None


def _uncancellable() -> Future[None]:
    """A future that stays queued when its caller has gone, since later changes build on it."""
    done: Future[None] = Future()
    done.set_running_or_notify_cancel()
    return done


def _resolve(done: Future[None], error: BaseException | None) -> None:
    if error:
        done.set_exception(error)
    else:
        done.set_result(None)


@cache
def _timer() -> queue.SimpleQueue[tuple[float, BatchWriter]]:
    """The timer for batches. It is a thread, since the next node may block the event loop."""
    alarms: queue.SimpleQueue[tuple[float, BatchWriter]] = queue.SimpleQueue()

    def ring(due: float, writer: BatchWriter) -> None:
        time.sleep(max(0, due - time.monotonic()))
        writer.time_is_up()

    def keep_time() -> None:
        while True:
            ring(*alarms.get())

    threading.Thread(target=keep_time, name="checkpoints", daemon=True).start()
    return alarms
