"""A worker process: claims runs for its free slots, and gives them back when it stops."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Collection
from contextlib import asynccontextmanager, suppress
from typing import Any

from django.conf import settings

from agentserver import db, project, redis
from agentserver.background import eventloop
from agentserver.db import DATABASE_FAULTS
from agentserver.db.appconnections import ClosingExecutor
from agentserver.runtime import calling_run
from runs import claiming, recovery, wakeups
from runs.execution.attempt import Attempt
from runs.execution.executor import execute
from runs.execution.leases import LeaseKeeper
from runs.models import Cause, Run
from runs.queue import limits

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 1
_SYNC_NODES_PER_SLOT = 8
_SLOTS_PER_CONNECTION = 25


class Worker:
    def __init__(self, slots: int, graphs: Collection[str] | None = None) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"
        self.slots = slots
        self._tasks: dict[Attempt, asyncio.Task[None]] = {}
        self._held: set[Attempt] = set()
        self._claimer = claiming.Claimer(self.name, graphs or project.current().graphs)
        self._leases = LeaseKeeper(
            self.name, slots, self._claimer.graphs, lambda: list(self._held), self._wake
        )
        self._woken = asyncio.Event()
        self._claiming = True
        self._may_have_left_work = False
        self._hinted = False
        self._idle_loops: list[asyncio.AbstractEventLoop] = []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._warn_of_a_small_pool()
        # A sync node keeps its thread while it waits for a run, and after it has been cancelled.
        per_slot = _SYNC_NODES_PER_SLOT + limits.config().run.max_depth
        self._node_threads = ClosingExecutor(self.slots * per_slot + 32, "node")
        asyncio.get_running_loop().set_default_executor(self._node_threads)
        wakeups.listeners.append(self.take_hint)
        self._leases.start()
        claimer = asyncio.create_task(self._claim_until_stopped())
        recoverer = asyncio.create_task(self._recover_forever())
        try:
            yield
        finally:
            self.stop_claiming()
            recoverer.cancel()
            await claimer
            await self._drain()
            await asyncio.to_thread(self._leases.stop)

    def under_way(self) -> list[Run]:
        return [attempt.run for attempt in list(self._held)]

    def take_hint(self, passed_on: bool) -> None:
        """Look for runs. A worker that has no room passes the hint on, once."""
        has_room = self._claiming and len(self._tasks) < self.slots
        if not has_room and not passed_on and self._leases.others_have_room:
            wakeups.call_a_worker(passed_on=True)
        self._hinted = True
        self._wake()

    def stop_claiming(self) -> None:
        """Take no more runs, and stop those under way at their next checkpoint. Any thread may."""
        self._claiming = False
        self._leases.slots = 0
        for attempt in list(self._held):
            attempt.drain()
        self._wake()

    def _wake(self) -> None:
        eventloop.get().call_soon_threadsafe(self._woken.set)

    async def _claim_until_stopped(self) -> None:
        while self._claiming:
            self._woken.clear()
            hinted, self._hinted = self._hinted, False
            free = self.slots - len(self._tasks)
            looks = free > 0 or calling_run.may_be_waiting()
            claimed = (await _logging_errors(db.run(self._claim, free)) or []) if looks else []
            for attempt in claimed:
                self._tasks[attempt] = asyncio.create_task(self._occupy_a_slot(attempt))
            self._may_have_left_work = not looks or self._claimer.left_work
            if hinted and looks and self._claimer.saw_other_graphs:
                wakeups.call_all_workers()
            if claimed and self._may_have_left_work:
                if len(self._tasks) < self.slots or calling_run.may_be_waiting():
                    continue
                if self._leases.others_have_room:
                    wakeups.call_a_worker(passed_on=True)  # One hint may stand for many runs.
            # Looking unasked covers delayed runs and lost hints, and is all there is without Redis.
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS / (20 if redis.takes_no_writes() else 1)):
                    await self._woken.wait()

    def _claim(self, slots: int) -> list[Attempt]:
        """Claim runs and hold their leases at once, since a node may be blocking the loop."""
        attempts = [Attempt(claim) for claim in self._claimer.claim(slots)]
        self._held.update(attempts)
        return attempts

    async def _recover_forever(self) -> None:
        while True:
            if await _logging_errors(db.run_request(recovery.recover_lapsed)):
                self._woken.set()
            await asyncio.sleep(_LOOK_SECONDS)

    async def _occupy_a_slot(self, attempt: Attempt) -> None:
        thread_has_more = False
        try:
            thread_has_more = await self._on_its_loop(attempt)
        except Exception:
            logger.exception("Run %s is left to be recovered when its lease lapses", attempt.run.pk)
        finally:
            del self._tasks[attempt]
            self._held.discard(attempt)
        if thread_has_more and not self._claiming:
            wakeups.call_a_worker()
        elif thread_has_more or self._may_have_left_work:
            self._woken.set()

    async def _on_its_loop(self, attempt: Attempt) -> bool:
        if not settings.BG_JOB_ISOLATED_LOOPS:
            return await execute(attempt)
        loop = self._idle_loops.pop() if self._idle_loops else self._new_loop()
        try:
            return await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(execute(attempt), loop)
            )
        finally:
            self._idle_loops.append(loop)

    def _new_loop(self) -> asyncio.AbstractEventLoop:
        loop = eventloop.start_loop("slot")
        loop.set_default_executor(self._node_threads)
        return loop

    async def _drain(self) -> None:
        """Stop runs at their next checkpoint, and cut those that outlast the grace period."""
        for attempt in self._tasks:
            attempt.drain()
        await self._wait_for_attempts(settings.BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS)
        for attempt in self._tasks:
            attempt.stop(Cause.SHUTDOWN)
        await self._wait_for_attempts(settings.LEASE_SECONDS)

    async def _wait_for_attempts(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=seconds)

    def _warn_of_a_small_pool(self) -> None:
        if self.slots > settings.POSTGRES_POOL_SIZE * _SLOTS_PER_CONNECTION:
            logger.warning(
                "LANGGRAPH_POSTGRES_POOL_MAX_SIZE=%d is too small for %d slots: checkpoints will "
                "queue for a connection. Allow one for every %d slots.",
                *(settings.POSTGRES_POOL_SIZE, self.slots, _SLOTS_PER_CONNECTION),
            )


async def _logging_errors(work: Awaitable[Any]) -> Any:
    try:
        return await work
    except DATABASE_FAULTS as error:
        logger.warning("The database is unavailable: %s", error)
    except Exception:
        logger.exception("Looking for runs failed")
    return None
