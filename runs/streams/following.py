"""A run's or a thread's events, in order, once each, with any gap named."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from agentserver import db, redis
from agentserver.api.errors import NotFound
from agentserver.encoding import dumps
from agentserver.events import reader
from agentserver.events.closing import Closing
from agentserver.events.entries import BEGINNING, UNKNOWN_NUMBER, Entry, Event, EventId
from agentserver.events.reader import EXPIRED, UNKNOWN_ID, Cursor
from runs import lifecycle
from runs.models import Run
from runs.streams import results
from runs.streams.hub import Watch, watching
from threads import access
from threads.models import Thread

Batches = AsyncGenerator[list[Event], None]

_FROM_THE_START = ("-1", "-", "0", "0-0")
_READ_TRIES = 4


def run_from_start(run: Run) -> Batches:
    return _run_events(run, Cursor(BEGINNING), _just_before(run))


def run_resumed(run: Run, last_event_id: str | None) -> Batches:
    """A run's events after an id, or from now.

    Call on a request thread, since "now" is fixed before the response begins.
    """
    if last_event_id in _FROM_THE_START:
        return run_from_start(run)
    thread = access.find(run.thread_id, discarded=True)
    if last := _known_id(thread, last_event_id):
        return _run_events(run, Cursor(last), max(last, _just_before(run)))
    if run.log_closing:
        now = Closing.of(run.log_closing).after
    elif thread.running_run_id == run.pk or run.attempt:
        now = reader.newest_id(thread.pk)
    else:
        now = BEGINNING
    events = _run_events(run, Cursor(now), max(now, _just_before(run)))
    return _after(UNKNOWN_ID, events) if last_event_id else events


def thread_resumed(thread: Thread, last_event_id: str | None) -> Batches:
    """A thread's events after an id, or from now.

    Call on a request thread, since "now" is fixed before the response begins.
    """
    if last_event_id in _FROM_THE_START:
        # Not from zero: an earlier thread with this id may have left events behind.
        return _thread_events(thread, EventId(int(thread.created_at.timestamp() * 1000) - 1, 0))
    if last := _known_id(thread, last_event_id):
        return _thread_events(thread, last)
    under_way = thread.log_number == UNKNOWN_NUMBER
    events = _thread_events(thread, reader.newest_id(thread.pk) if under_way else thread.log_tail)
    return _after(UNKNOWN_ID, events) if last_event_id else events


def _known_id(thread: Thread, text: str | None) -> EventId | None:
    last = EventId.parse(text or "")
    return last if last and last <= thread.log_tail else None


def _just_before(run: Run) -> EventId:
    return EventId(run.first_epoch, 0) if run.first_epoch else run.thread.log_tail


async def _after(first: Event, rest: Batches) -> Batches:
    async with aclosing(rest):
        yield [first]
        async for batch in rest:
            yield batch


def _run_events(run: Run, cursor: Cursor, position: EventId) -> Batches:
    return _RunFollower(run, cursor, position).batches()


class _Follower:
    def __init__(self, thread_id: object, cursor: Cursor, position: EventId) -> None:
        self.thread_id, self.cursor, self._position = str(thread_id), cursor, position

    async def new_entries(
        self, watch: Watch, run_id: str | None = None
    ) -> AsyncIterator[list[Entry]]:
        """Read what is new in the log.

        If Redis stays away this gives up, and what was missed shows as a gap later.
        """
        for tries in range(_READ_TRIES):
            if redis.is_silent():
                break
            try:
                async for entries, reached in reader.pages(self.thread_id, self._position, run_id):
                    self._position = reached
                    if entries:
                        yield entries
                return
            except redis.REDIS_FAULTS:
                await asyncio.sleep(0.05 * tries)
        asyncio.get_running_loop().call_later(1, watch.wake)


class _RunFollower(_Follower):
    def __init__(self, run: Run, cursor: Cursor, position: EventId) -> None:
        super().__init__(run.thread_id, cursor, position)
        # Only ids are kept, so that an open stream does not hold on to the run's input.
        self._run_id, self._was_over, self._ended = str(run.pk), run.finished, False
        self._since = run.admitted

    async def batches(self) -> Batches:
        async with watching(self.thread_id, self._run_id, since=self._since) as watch:
            if self._was_over:
                watch.wake(recheck=True)
            while not self._ended:
                recheck = await watch.woken()
                async for batch in self._logged(watch):
                    yield batch
                if self._ended or not recheck:
                    continue
                run = await results.look_up(watch, results.progress, self._run_id)
                if run is None or (run is not results.NO_ANSWER and run.finished):
                    # The worker sends all its events before it commits the end.
                    async for batch in self._logged(watch):
                        yield batch
                    if not self._ended:
                        yield self._ending(run)
                    return

    async def _logged(self, watch: Watch) -> AsyncIterator[list[Event]]:
        async for entries in self.new_entries(watch, self._run_id):
            if batch := [event for entry in entries for event in self._taken(entry)]:
                yield batch
            if self._ended:
                return

    def _taken(self, entry: Entry) -> list[Event]:
        events = self.cursor.advance(entry, is_start=entry.opens)
        self._ended = entry.ends
        return events[:-1] if entry.ends else events  # "run_done" is for thread streams.

    def _ending(self, run: Run | None) -> list[Event]:
        if run is None:
            return [Event(None, b"error", dumps(lifecycle.GONE))]
        if not run.log_closing:
            return []
        return self._taken(Closing.of(run.log_closing).entry(self.thread_id))


def _thread_events(thread: Thread, last: EventId) -> Batches:
    return _ThreadFollower(thread, last).batches()


class _ThreadFollower(_Follower):
    def __init__(self, thread: Thread, last: EventId) -> None:
        super().__init__(thread.pk, Cursor(last), last)
        self._id, self._created_at, self._updated_at = (
            thread.pk,
            thread.created_at,
            thread.updated_at,
        )
        self._own_epoch = thread.log_epoch
        self._behind = thread.log_number != UNKNOWN_NUMBER and last < thread.log_tail

    async def batches(self) -> Batches:
        async with watching(self.thread_id) as watch:
            watch.has_seen(self._updated_at)
            if self._behind:
                watch.wake(recheck=True)
            while True:
                thread = results.NO_ANSWER
                if await watch.woken():
                    thread = await results.look_up(watch, self._thread)
                async for entries in self.new_entries(watch):
                    if not await self._are_its_own(entries):
                        return
                    yield [event for entry in entries for event in self.cursor.advance(entry)]
                if thread is None:
                    return
                if thread is not results.NO_ANSWER:
                    yield self._missed(thread)

    async def _are_its_own(self, entries: list[Entry]) -> bool:
        """Whether the entries are this thread's, and not a later thread's with the same id."""
        if entries[-1].last.epoch <= self._own_epoch:
            return True
        self._own_epoch = entries[-1].last.epoch
        return await db.run(db.retry_during_outage, self._thread, discarded=True) is not None

    def _thread(self, discarded: bool = False) -> Thread | None:
        try:
            thread = access.find(self._id, discarded=discarded)
        except NotFound:
            return None
        return thread if thread.created_at == self._created_at else None

    def _missed(self, thread: Thread) -> list[Event]:
        if thread.log_closing:
            return self.cursor.advance(Closing.of(thread.log_closing).entry(thread.pk))
        if thread.log_number == UNKNOWN_NUMBER or self.cursor.last >= thread.log_tail:
            return []
        self.cursor.last = thread.log_tail
        return [EXPIRED]
