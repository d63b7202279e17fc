"""Wakes a process's open streams, over one Redis connection however many there are.

A wake-up carries no events: each stream reads the log itself. One query now and then, for all
watched threads together, catches whatever Redis failed to announce.
"""

import asyncio
import contextvars
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from agentserver import db, redis
from agentserver.db import DATABASE_FAULTS
from agentserver.events.entries import notice, stream_key
from runs.models import Admitted

logger = logging.getLogger(__name__)

_CHECK_SECONDS = 2
_CHECK_SECONDS_WITHOUT_REDIS = 0.25
_SILENCE_SECONDS = 10
_TOO_SOON_SECONDS = 0.015
_CATCH_UP_SECONDS = 0.1

# In text and integers, since making UUIDs and datetimes for thousands of streams is slow.
_LAST_CHANGES = """
    SELECT thread_id::text, (extract(epoch FROM updated_at) * 1000000)::bigint
    FROM threads_thread WHERE thread_id = ANY(string_to_array(%(ids)s, ',')::uuid[])
"""
_EPOCH = datetime.fromtimestamp(0, UTC)


class Watch:
    """One stream's interest in a thread, or in one of its runs."""

    __slots__ = (
        "_recheck",
        "_notices",
        "_woken",
        "admitted_at",
        "heard_the_end",
        "last_change",
        "thread_id",
    )

    def __init__(self, thread_id: str, run_id: str | None, end_only: bool) -> None:
        self.thread_id = thread_id
        self.last_change: Any = ...
        self.admitted_at: float | None = None
        self.heard_the_end = False
        endings = (True,) if end_only else (True, False)
        self._notices = run_id and {notice(run_id, ends) for ends in endings}
        self._woken = asyncio.Event()
        self._recheck = False

    def has_seen(self, updated_at: datetime) -> None:
        """Say when the thread last changed, so that only a later change is a reason to wake."""
        self.last_change = (updated_at - _EPOCH) // timedelta(microseconds=1)

    def hear(self, message: bytes) -> None:
        if message == notice("", ends=True):
            self.wake(recheck=True)  # The thread was deleted.
        elif not self._notices or message in self._notices:
            self.heard_the_end = bool(self._notices) and message.endswith(b"!")
            self.wake(recheck=self.heard_the_end)

    def wake(self, *, recheck: bool = False) -> None:
        self._recheck |= recheck
        self._woken.set()

    def catch_up(self) -> None:
        """Look for what was announced before the subscription began."""
        if self.admitted_at and time.monotonic() - self.admitted_at < _TOO_SOON_SECONDS:
            # Looking now would find nothing, and would slow the run's start.
            asyncio.get_running_loop().call_later(_CATCH_UP_SECONDS, self.wake)
        else:
            self.wake()

    async def woken(self) -> bool:
        """Wait, then tell whether PostgreSQL may know something that the log does not."""
        await self._woken.wait()
        self._woken.clear()
        recheck, self._recheck = self._recheck, False
        return recheck


class _Hub:
    def __init__(self) -> None:
        self.watches: dict[bytes, set[Watch]] = {}
        self._last_news: dict[bytes, float] = {}
        """For each confirmed subscription, when that was or when it last brought a message."""
        self._connection: Any = None
        self._heard_at, self._epoch = 0.0, 0
        # An empty context, so that these outlive the request that happened to start them.
        self._tasks = [
            asyncio.create_task(work, context=contextvars.Context())
            for work in (self._listen_forever(), self._check_forever())
        ]

    async def add(self, channel: bytes, watch: Watch, since: Admitted | None) -> None:
        is_new = channel not in self.watches
        self.watches.setdefault(channel, set()).add(watch)
        if is_new:
            await asyncio.shield(self._send("SUBSCRIBE", channel))
        elif (news := self._last_news.get(channel)) and not (since and news < since.monotonic_time):
            watch.wake()

    async def _send(self, *command: Any) -> None:
        if self._connection and self._connection.is_connected:
            with suppress(*redis.REDIS_FAULTS):
                await self._connection.send_command(*command, check_health=False)

    async def _listen_forever(self) -> None:
        pool: Any = redis.async_client().connection_pool
        while True:
            connection = pool.connection_class(**{**pool.connection_kwargs, "socket_timeout": None})
            self._epoch = redis.epoch()
            try:
                await asyncio.wait_for(connection.connect(), _SILENCE_SECONDS)
                await self._listen(connection)
            except Exception as error:
                if self._connection:
                    logger.warning("Lost Redis, so streams ask PostgreSQL for now: %s", error)
            finally:
                self._connection = None
                self._last_news.clear()
                await connection.disconnect(nowait=True)
            await asyncio.sleep(0.1)

    async def _listen(self, connection: Any) -> None:
        self._connection, self._heard_at = connection, time.monotonic()
        await self._send("SUBSCRIBE", stream_key("idle"), *self.watches)
        while True:
            kind, channel, *rest = await connection.read_response()
            self._heard_at = time.monotonic()
            if kind == b"message":
                if channel in self._last_news:
                    self._last_news[channel] = self._heard_at
                for watch in self.watches.get(channel, ()):
                    watch.hear(rest[0])
            elif kind == b"subscribe" and channel in self.watches:
                # Anything before this moment was not announced to us.
                self._last_news[channel] = self._heard_at
                for watch in self.watches[channel]:
                    watch.catch_up()

    async def _check_forever(self) -> None:
        checked_at = time.monotonic()
        while True:
            await asyncio.sleep(_CHECK_SECONDS_WITHOUT_REDIS)
            is_told = self._connection and not redis.takes_no_writes()
            if is_told and time.monotonic() - checked_at < _CHECK_SECONDS:
                continue
            try:
                await self._tend_subscriptions()
                await self._wake_where_changed()
            except DATABASE_FAULTS:
                pass
            except Exception:
                logger.exception("Open streams could not be checked")
            checked_at = time.monotonic()

    async def _tend_subscriptions(self) -> None:
        is_silent = time.monotonic() - self._heard_at > _SILENCE_SECONDS
        if self._connection and (is_silent or self._epoch != redis.epoch()):
            await self._connection.disconnect(nowait=True)
        # Left until now, since a client's next turn on the thread is often moments away.
        if unwatched := [channel for channel, watches in self.watches.items() if not watches]:
            for channel in unwatched:
                del self.watches[channel]
                self._last_news.pop(channel, None)
            await self._send("UNSUBSCRIBE", *unwatched)
        await self._send("PING")

    async def _wake_where_changed(self) -> None:
        if watches := [watch for each in self.watches.values() for watch in each]:
            changes = await db.run(_last_changes, {watch.thread_id for watch in watches})
            for watch in watches:
                if (change := changes.get(watch.thread_id)) != watch.last_change:
                    watch.last_change = change
                    watch.wake(recheck=True)


def _last_changes(thread_ids: set[str]) -> dict[str, int]:
    return dict(db.execute(_LAST_CHANGES, {"ids": ",".join(thread_ids)}))


@cache
def _hub() -> _Hub:
    return _Hub()


@asynccontextmanager
async def watching(
    thread_id: object,
    run_id: object = None,
    *,
    end_only: bool = False,
    since: Admitted | None = None,
) -> AsyncIterator[Watch]:
    """Watch a thread or a run.

    The first wake-up comes once nothing more can be missed. It is left out if nothing has happened
    `since` the run was admitted.
    """
    channel = stream_key(thread_id).encode()
    watch = Watch(str(thread_id), str(run_id) if run_id else None, end_only)
    if since:
        watch.has_seen(since.thread_updated_at)
        watch.admitted_at = since.monotonic_time
    try:
        await _hub().add(channel, watch, since)
        yield watch
    finally:
        _hub().watches[channel].discard(watch)
