"""The built-in checkpointer as one attempt at a run uses it: fenced, batched and patient."""

import asyncio
import threading
from concurrent.futures import Future
from typing import Any
from uuid import UUID

from langgraph.checkpoint.base import CheckpointMetadata
from langgraph.checkpoint.serde.base import SerializerProtocol

from agentserver.core import db
from threads.checkpoints import writing
from threads.checkpoints.fence import Fence
from threads.checkpoints.layout import Layout
from threads.checkpoints.reading import Address, Stored
from threads.checkpoints.saver import Saver
from threads.checkpoints.writing import Change

REMEMBERED_NAMESPACES = 256
LARGEST_BATCH = 200


class RunSaver(Saver):
    def __init__(self, fence: Fence, serde: SerializerProtocol) -> None:
        super().__init__(serde=serde)
        self._writer = _Writer(fence)  # Shared with the copies that `with_allowlist` makes.

    def _read(self, query: Any, *arguments: Any) -> Any:
        return db.patiently(query, *arguments)

    def _remember(self, stored: Stored) -> None:
        stored.layout.learn(stored.items)
        self._writer.remember(stored.address, stored.layout)

    def _store(self, change: Change) -> None:
        self._writer.submit(change).result()

    async def _astore(self, change: Change) -> None:
        await asyncio.wrap_future(self._writer.submit(change))

    def _run_id(self, metadata: CheckpointMetadata) -> UUID:
        return self._writer.fence.run_id


class _Writer:
    """One statement at a time. What arrives meanwhile goes together in the next, in order."""

    def __init__(self, fence: Fence) -> None:
        self.fence = fence
        self._lock = threading.Lock()
        self._waiting: list[tuple[Change, Future[None]]] = []
        self._busy = False
        self._latest: dict[tuple[str | None, ...], tuple[Address, Layout]] = {}

    def remember(self, address: Address, layout: Layout) -> None:
        """Only for what is committed: the next checkpoint will refer to these items."""
        with self._lock:
            self._latest.pop(address[:2], None)
            self._latest[address[:2]] = address, layout
            if len(self._latest) > REMEMBERED_NAMESPACES:
                del self._latest[next(iter(self._latest))]

    def submit(self, change: Change) -> Future[None]:
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()  # Later changes may build on it, so it stays queued.
        with self._lock:
            if not self._busy:
                db.submit(self._take_turn)
            self._busy = True
            self._waiting.append((change, done))
        return done

    def _known(self, address: Address) -> Layout | None:
        latest, layout = self._latest.get(address[:2], (None, None))
        return layout if latest == address else None

    def _take_turn(self) -> None:
        with self._lock:
            batch, self._waiting = self._waiting[:LARGEST_BATCH], self._waiting[LARGEST_BATCH:]
        error = self._write([change for change, _ in batch])
        for _, done in batch:
            if error:
                done.set_exception(error)
            else:
                done.set_result(None)
        with self._lock:
            self._busy = bool(self._waiting)
            if self._busy:
                db.submit(self._take_turn)  # To the back of the queue, behind other runs.

    def _write(self, changes: list[Change]) -> BaseException | None:
        try:
            layouts = writing.store(changes, self.fence, self._known, db.patiently)
        except BaseException as error:
            return error
        for address, layout in layouts.items():
            self.remember(address, layout)
        return None
