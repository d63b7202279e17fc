"""Appending to the log. One thread in each process sends all that has gathered, in one write.

A large event's pieces are stored first, in a lane of its thread, so that other threads go on.
"""

import asyncio
import hashlib
import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from django.conf import settings

from agentserver import redis
from agentserver.db import DATABASE_FAULTS
from agentserver.db.encryption import EncryptionError
from agentserver.events import pieces, scripts, sealed_events
from agentserver.events.entries import Entry, EventId, keys, notice, stream_key
from agentserver.events.lanes import Lanes
from agentserver.events.pieces import Listing

logger = logging.getLogger(__name__)

_APPEND = hashlib.sha1(scripts.APPEND.encode(), usedforsecurity=False).hexdigest()
_ENTRY_BYTES = 256 * 1024
_RETRY_SECONDS = 2

Command = tuple[Any, ...]


class AttemptLog:
    """The events of one attempt at a run."""

    def __init__(
        self, thread_id: str, run_id: str, after: EventId, epoch: int, *, opens: bool
    ) -> None:
        self.thread_id, self.run_id, self.epoch = thread_id, run_id, epoch
        self.unflushed_bytes = 0
        self._count = 0
        self._closed = False
        # Only the writer's thread changes these.
        self._after, self._opens, self._sent = after, opens, 0

    def emit(self, name: bytes, data: bytes) -> None:
        if not self._closed:
            data = sealed_events.sealed(data)
            self._count += 1
            self.unflushed_bytes += len(data)
            _put_event(self.thread_id, data, lambda stored: (self, name, stored))

    async def sent(self) -> None:
        """Wait until all its events are in Redis, or have been given up."""
        self.unflushed_bytes = 0
        if self._sent < self._count:
            await asyncio.wrap_future(flush(self.thread_id))

    def close(self) -> EventId:
        """Take no more events, and give the id of the last."""
        self._closed = True
        return EventId(self.epoch, self._count)

    def _entry(self, lines: list[bytes]) -> Entry:
        entry = Entry(self.thread_id, self.run_id, self._after, self.epoch, lines, self._opens)
        self._after, self._opens = entry.last, False
        return entry


def append(entry: Entry, *, only_if_present: bool = False) -> None:
    try:
        entry = sealed_events.sealed_entry(entry)
    except (EncryptionError, *DATABASE_FAULTS):
        return  # As if Redis had been away: readers get a run's end from PostgreSQL.
    if len(entry.lines) > 2 or only_if_present:
        _put(entry.thread_id, _appending(entry, only_if_present))
        return
    name, data = entry.lines
    _put_event(entry.thread_id, data, lambda stored: _appending_one(entry, name, stored))


def announce_end(thread_id: object, run_id: object) -> None:
    """Wake the waiters of a run that ended without leaving an entry."""
    _put(thread_id, ("PUBLISH", stream_key(thread_id), notice(run_id, ends=True)))


def publish(channel: str, message: bytes) -> None:
    _writer().jobs.put(("PUBLISH", channel, message))


def erase(thread_id: object, first_epoch: int, last: EventId) -> None:
    own = keys(thread_id)
    _put(thread_id, ("EVAL", scripts.ERASE, len(own), *own, f"{first_epoch}-0", str(last)))


def forget(thread_id: object) -> None:
    _put(thread_id, ("UNLINK", *keys(thread_id)))
    announce_end(thread_id, "")


def flush(thread_id: object) -> Future[None]:
    """Done when all that was handed over for a thread is in Redis, or has been given up."""
    done: Future[None] = Future()
    done.set_running_or_notify_cancel()
    if redis.takes_no_writes():
        done.set_result(None)
    else:
        _put(thread_id, done)
    return done


def flush_all() -> list[Future[None]]:
    """What `flush` gives, for every thread."""
    return [flush(thread_id) for thread_id in (*_writer().lanes.busy(), "")]


def _put(thread_id: object, job: Any) -> None:
    _writer().lanes.put(str(thread_id), job)


def _put_event(thread_id: str, data: bytes, job: Callable[[bytes | Listing], Any]) -> None:
    if len(data) < pieces.LARGE_BYTES:
        _put(thread_id, job(data))
    else:
        _writer().lanes.put_slow(thread_id, lambda: job(_in_pieces(thread_id, data) or data))


def _in_pieces(thread_id: str, data: bytes) -> Listing | None:
    """Store an event's pieces. If that fails, it goes whole, with the writer's own retries."""
    try:
        return None if redis.takes_no_writes() else pieces.store(thread_id, data)
    except redis.REDIS_FAULTS as error:
        logger.warning("Redis did not take the pieces of a large event: %s", error)
    except Exception:
        logger.exception("A large event could not be cut into pieces")
    return None


def _appending_one(entry: Entry, name: bytes, data: bytes | Listing) -> Command:
    if not isinstance(data, Listing):
        return _appending(replace(entry, lines=[name, data]))
    fields = "k", data.ticket, "e", name, "p", data.digests, "a", data.added
    return *_appending(replace(entry, lines=pieces.STAND_IN)), *fields


def _appending(entry: Entry, only_if_present: bool = False) -> Command:
    replay = settings.RESUMABLE_STREAM_TTL_SECONDS
    under_way = entry.run_id and not entry.ends
    lifetime = replay + (settings.BG_JOB_TIMEOUT_SECS if under_way else 0)
    # A run keeps all its events while it lasts; older ones go when something new begins.
    oldest_age = replay + 1 if entry.opens or not entry.run_id else ""
    own = keys(entry.thread_id)
    return (
        *("EVALSHA", _APPEND, len(own), *own),
        *(str(entry.last), entry.header(), b"\n".join(entry.lines)),
        *(notice(entry.run_id, entry.ends), int(lifetime * 1000)),
        *(settings.MAX_THREAD_EVENT_BYTES, oldest_age, int(only_if_present)),
    )


class _Writer:
    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.lanes = Lanes(self.jobs.put)
        self._connection: Any = redis.client().connection_pool.make_connection()
        self._epoch, self._has_script = redis.epoch(), False
        self._failing_since: float | None = None
        threading.Thread(target=self._run, name="events", daemon=True).start()

    def _run(self) -> None:
        while True:
            jobs = [self.jobs.get()]
            jobs += [self.jobs.get() for _ in range(self.jobs.qsize())]
            try:
                self._send(_commands(jobs))
            except Exception:
                logger.exception("Stream events were dropped")
            for job in jobs:
                if isinstance(job, Future):
                    job.set_result(None)
                elif isinstance(job[0], AttemptLog):
                    job[0]._sent += 1
            del jobs, job  # Or an idle writer would hold on to its last events.

    def _send(self, commands: list[Command]) -> None:
        """Send commands, and ride out a dropped connection.

        In a longer outage, readers see a gap and runs go on.
        """
        while commands and not redis.is_silent():
            began = time.monotonic()
            try:
                self._execute(commands)
                if self._failing_since is not None:
                    redis.note_write()
                self._failing_since = None
                return
            except redis.REDIS_FAULTS as error:
                self._connection.disconnect()  # Replies may be left unread.
                self._has_script = False
                if self._failing_since is None:
                    self._failing_since = began
                    logger.warning("Redis is not taking stream events: %s", error)
                if time.monotonic() - self._failing_since > _RETRY_SECONDS:
                    return
                time.sleep(0.05)

    def _execute(self, commands: list[Command]) -> None:
        """Send commands on the writer's own connection, which costs less than a pipeline."""
        connection = self._connection
        if self._epoch != (epoch := redis.epoch()):
            connection.disconnect()
            self._epoch, self._has_script = epoch, False
        if not self._has_script:
            commands = [("SCRIPT LOAD", scripts.APPEND), *commands]
        connection.send_packed_command(connection.pack_commands(commands), check_health=False)
        for _ in commands:
            connection.read_response()
        self._has_script = True


def _commands(jobs: list[Any]) -> list[Command]:
    """Joins each attempt's events into entries, keeping them in order with the other jobs."""
    ordered: list[Any] = []
    growing: dict[AttemptLog, list[bytes]] = {}
    sizes: dict[AttemptLog, int] = {}
    for job in jobs:
        if isinstance(job, Future):
            continue
        if not isinstance(log := job[0], AttemptLog):
            ordered.append(job)
            continue
        is_alone = isinstance(job[2], Listing)
        if is_alone or sizes.get(log, _ENTRY_BYTES) >= _ENTRY_BYTES:
            growing[log], sizes[log] = [], 0
            ordered.append((log, growing[log]))
        growing[log] += job[1:]
        sizes[log] += _ENTRY_BYTES if is_alone else len(job[2])
    return [_next_of(*job) if isinstance(job[0], AttemptLog) else job for job in ordered]


def _next_of(log: AttemptLog, lines: list[Any]) -> Command:
    entry = log._entry(lines)
    return _appending_one(entry, *lines) if len(lines) == 2 else _appending(entry)


_starting = threading.Lock()
_started: list[_Writer] = []


def _writer() -> _Writer:
    if not _started:
        with _starting:
            _started[:] = _started or [_Writer()]
    return _started[0]
