"""A thread's log as numbered events. Each logged event gives one at most, the same to everyone."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import timedelta
from typing import Any
from uuid import UUID

import orjson
from django.conf import settings
from django.utils import timezone

from agentserver import db
from agentserver.auth.callers import Caller
from agentserver.encoding import Json, loads
from agentserver.events.closing import Closing
from agentserver.events.entries import Event, EventId
from agentserver.protocols.events import wire
from agentserver.protocols.events.errors import ProtocolError
from agentserver.protocols.events.wire import NumberedEvent, Topic
from runs.models import Run, RunStatus
from runs.streams import following
from runs.streams.hub import watching
from threads import access
from threads.models import Thread, ThreadStatus

Item = NumberedEvent | ProtocolError

_LIFECYCLE = Topic("lifecycle", (), "lifecycle")
_VALUES = Topic("values", (), "values")
_GAP = "Some events are no longer held. Read the thread's state to catch up."


def readable_or_none(caller: Caller, thread_id: UUID) -> Thread | None:
    """Get a thread that the caller may read, or None if it does not exist yet.

    Clients choose a thread's id, and may listen before their first run creates it.
    """
    allowed = access.allowed(caller, "read", thread_id)
    exists = Thread.with_discarded.filter(pk=thread_id).exists()
    return access.find(thread_id, allowed) if exists else None


async def batches(
    caller: Caller, thread_id: UUID, thread: Thread | None, since: int
) -> AsyncGenerator[list[Item], None]:
    """Yield a thread's events after `since`, until it is deleted.

    `thread` is what `readable_or_none` gave. If that is None, this first waits for its creation.
    """
    thread = thread or await _wait_for_thread(caller, thread_id)
    reading = _Cursor(thread_id, since)
    async with aclosing(await db.run_request(following.thread_resumed, thread, "-")) as logged:
        async for batch in logged:
            yield [item for event in batch for item in await reading.items(event)]


def closing_event(run: Run | None, *, paused: bool = False) -> Json:
    """The lifecycle event that closes a run. `run` is None after a rollback."""
    if run and run.error:
        return {"event": "failed", "error": run.error["message"] or run.error["error"]}
    if run is None or paused or run.status == RunStatus.INTERRUPTED or _left_waiting(run):
        return {"event": "interrupted"}
    return {"event": "completed"}


def _left_waiting(run: Run) -> bool:
    thread = run.thread
    waiting = thread.resting_status == ThreadStatus.INTERRUPTED
    return waiting and thread.checkpoint_id == run.checkpoint_id


async def _wait_for_thread(caller: Caller, thread_id: UUID) -> Thread:
    async with watching(thread_id) as watch:
        while True:
            await watch.woken()
            if thread := await db.run_request(
                db.retry_during_outage, readable_or_none, caller, thread_id
            ):
                return thread


class _Cursor:
    """One client's place in the log. It turns logged events into numbered ones."""

    def __init__(self, thread_id: UUID, since: int) -> None:
        self._thread_id = thread_id
        self._position = since
        """The last seq that the client has had, or 0."""
        self._after_gap = self._paused = False
        self._requests: list[NumberedEvent] = []

    async def items(self, event: Event) -> list[Item]:
        if event.id is None:
            self._after_gap = True
            return []
        seq = wire.seq_of(event.id)
        missed = self._after_gap and await self._missed_before(event.id)
        self._after_gap = False
        found = [each for each in await self._numbered(seq, event) if each.seq > self._position]
        if found:
            self._position = found[-1].seq
        return [ProtocolError("unknown_error", _GAP), *found] if missed else [*found]

    async def _numbered(self, seq: int, event: Event) -> list[NumberedEvent]:
        if topic := wire.topic_of(event.name):
            if topic.method != "input.requested":
                return [NumberedEvent(seq, topic, event.data)]
            # Held until the run's end is committed, so that an instant answer finds it waiting.
            self._requests.append(NumberedEvent(seq, topic, event.data))
        elif event.name == wire.PAUSED:
            self._paused = True
        elif event.name == b"values":
            return [NumberedEvent(seq, _VALUES, wire.params((), self._state(event.data)))]
        elif event.name == b"metadata":
            return await self._boundary(seq, loads(event.data))
        return []

    def _state(self, encoded: bytes) -> Any:
        if b'"__interrupt__":' in encoded and isinstance(values := loads(encoded), dict):
            self._paused |= values.pop("__interrupt__", None) is not None
            return values
        return orjson.Fragment(encoded)

    async def _boundary(self, seq: int, metadata: Json) -> list[NumberedEvent]:
        """The events for a run's start or end, which the log marks with `metadata`."""
        requests, paused, run_id = self._requests, self._paused, metadata["run_id"]
        self._requests, self._paused = [], False
        if seq <= self._position:
            return []
        run = await db.run(db.retry_during_outage, _run, run_id)
        if metadata.get("status") != "run_done":
            requests, data = [], {"event": "running"}
        elif not self._position and _replay_expired(run):
            return []  # Its events have expired, and a lone ending would pass for the next run's.
        else:
            data = closing_event(run, paused=paused)
        named = {**data, "graph_name": run.graph_id} if run else data
        return [*requests, NumberedEvent(seq, _LIFECYCLE, wire.params((), named), run_id)]

    async def _missed_before(self, found: EventId) -> bool:
        """Whether the client missed events before `found`. Old runs that expire are no gap."""
        if not self._position or wire.seq_of(found) <= self._position + 1:
            return False
        if found.number > 1:
            return True
        return (
            await db.run(db.retry_during_outage, _last_seq_before, self._thread_id, found)
            > self._position
        )


def _run(run_id: str) -> Run | None:
    own = ("graph_id", "status", "error", "checkpoint_id", "ended_at")
    runs = Run.objects.select_related("thread").filter(pk=run_id)
    return runs.only(*own, "thread__resting_status", "thread__checkpoint_id").first()


def _replay_expired(run: Run | None) -> bool:
    replay = timedelta(seconds=settings.RESUMABLE_STREAM_TTL_SECONDS)
    return bool(run and run.ended_at and run.ended_at + replay < timezone.now())


def _last_seq_before(thread_id: UUID, found: EventId) -> int:
    """What a client must have had, of the last run that began before this epoch."""
    earlier = Run.objects.filter(thread=thread_id, first_epoch__lt=found.epoch)
    last = earlier.order_by("-first_epoch").values_list("first_epoch", "log_closing").first()
    if last is None:
        return 0
    first_epoch, stored = last
    if stored and (closing := Closing.of(stored)).epoch < found.epoch:
        return wire.seq_of(closing.entry(thread_id).last)
    # The run lost its worker. Nobody knows where that attempt ended, and a retry announces itself.
    return wire.seq_of(EventId(first_epoch or 0, 1))
