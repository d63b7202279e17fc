"""A worker process: claims runs for its free slots, and gives them back when it stops."""

import asyncio
import logging
import math
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from django.conf import settings

from agentserver import db, project, redis
from agentserver.background import eventloop
from agentserver.db import DATABASE_FAULTS
from agentserver.runtime import calling_run
from runs import claiming, recovery, wakeups
from runs.claiming import Claim
from runs.execution.attempt import Attempt
from runs.execution.executor import execute
from runs.execution.leases import LeaseKeeper
from runs.execution.leftovers import Leftovers, NodeThreads
from runs.models import Cause, Run
from runs.queue import limits

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 1
_SIBLINGS_TURN_SECONDS = 0.02
_POLL_SECONDS = 0.2
_SYNC_NODES_PER_SLOT = 8
_SLOTS_PER_CONNECTION = 25


def new_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"


@dataclass(frozen=True)
class Supervision:
    """Under a supervisor, a process waits to be granted its slots, and claims no suspects."""

    name: str
    has_siblings: bool
    report: Callable[[], None]
    """Called when the supervisor should hear of a change at once."""


class Worker:
    def __init__(
        self,
        slots: int,
        graphs: Collection[str] | None = None,
        supervision: Supervision | None = None,
    ) -> None:
        self.name = supervision.name if supervision else new_name()
        self.slots = 0 if supervision else slots
        self.claimer = claiming.Claimer(self.name, graphs or project.current().graphs)
        self.leases = LeaseKeeper(
            self.name, self.slots, self.claimer.graphs, lambda: list(self._held), self._wake
        )
        self.leftovers = Leftovers()
        self.looked_at = 0.0
        self.grant_in_force = 0
        self.is_stopping = False
        self._grant = 0, self.slots
        self._most_slots, self._is_supervised = slots, bool(supervision)
        self._has_siblings = bool(supervision and supervision.has_siblings)
        self._report = supervision.report if supervision else lambda: None
        self._tasks: dict[Attempt, asyncio.Task[None]] = {}
        self._held: set[Attempt] = set()
        self._woken = asyncio.Event()
        self._cut_at = math.inf
        self._is_claiming = self._may_have_left_work = self._hinted = False
        self._idle_loops: list[asyncio.AbstractEventLoop] = []

    @asynccontextmanager
    async def running(self, *, claims: bool = True) -> AsyncIterator[None]:
        self._warn_of_a_small_pool()
        # A sync node keeps its thread while it waits for a run, and after it has been cancelled.
        per_slot = _SYNC_NODES_PER_SLOT + limits.config().run.max_depth
        self._node_threads = NodeThreads(self._most_slots * per_slot + 32, "node")
        asyncio.get_running_loop().set_default_executor(self._node_threads)
        wakeups.listeners.append(self.take_hint)
        self.leases.start()
        if claims:
            claimer = asyncio.create_task(self._claim_until_stopped())
            recoverer = asyncio.create_task(self._recover_forever())
        try:
            yield
        finally:
            self.stop_claiming()
            if claims:
                recoverer.cancel()
                await claimer
            await self._drain()
            await asyncio.to_thread(self.leases.stop)

    def execute_only(self, claim: Claim, claimed_at: float) -> Future[None]:
        """Execute a run that the supervisor has claimed. It is done when none of its code runs."""
        self._held.add(attempt := Attempt(claim, claimed_at))
        self.leases.slots = 1

        async def to_its_end() -> None:
            self._tasks[attempt] = task = asyncio.create_task(self._occupy_a_slot(attempt))
            await task
            self.leases.slots = 0
            while self.leftovers:
                await asyncio.sleep(_POLL_SECONDS)

        return eventloop.spawn(to_its_end())

    def under_way(self) -> list[Run]:
        return [attempt.run for attempt in list(self._held)]

    def defiant_run(self) -> str | None:
        """The id of a run that cannot be stopped, because something is blocking its event loop."""
        return next((str(each.run.pk) for each in list(self._held) if each.is_defiant), None)

    def grant(self, number: int, slots: int) -> None:
        """Change the number of slots, from the next claim on. Any thread may."""
        self._grant = number, slots
        self._wake()
        if self.is_stopping and not self._is_claiming:
            self._act_on_the_grant()

    def take_hint(self, passed_on: bool) -> None:
        """Look for runs. A worker that has no room passes the hint on, once."""
        has_room = not self.is_stopping and len(self._tasks) < self._grant[1]
        if not has_room and not passed_on and self.leases.others_have_room:
            wakeups.call_a_worker(passed_on=True)
        self._hinted = True
        self._wake()

    def stop_claiming(self, grace: float | None = None) -> None:
        """Take no more runs, and stop those under way at their next checkpoint. Any thread may.

        Those that have not reached one after `grace` seconds are cut short.
        """
        if grace is not None or not self.is_stopping:
            grace = settings.BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS if grace is None else grace
            self._cut_at = min(time.monotonic() + grace, self._cut_at)
        self.is_stopping = True
        self.leases.slots = 0
        for attempt in list(self._held):
            attempt.drain()
        self._wake()

    def _wake(self) -> None:
        eventloop.get().call_soon_threadsafe(self._woken.set)

    def _act_on_the_grant(self) -> None:
        if self._grant[0] != self.grant_in_force:
            self.grant_in_force, self.slots = self._grant
            self.leases.slots = 0 if self.is_stopping else self.slots
            self.leases.renew_now()
            self._report()

    async def _claim_until_stopped(self) -> None:
        self._is_claiming = True
        while not self.is_stopping:
            self._woken.clear()
            self._act_on_the_grant()
            if pause := await self._look():
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._woken.wait()
        self._is_claiming = False
        self._act_on_the_grant()

    async def _look(self) -> float:
        """Claim what there is room for, and give the seconds until the next look."""
        hinted, self._hinted = self._hinted, False
        free, began = self.slots - len(self._tasks), time.monotonic()
        looks = free > 0 or calling_run.may_be_waiting()
        # A few at a time, so that a burst of runs is spread over the processes.
        wanted = min(free, max(1, len(self._tasks) // 2)) if self._has_siblings else free
        claimed = (await _logging_errors(db.run(self._claim, wanted)) or []) if looks else []
        for attempt in claimed:
            self._tasks[attempt] = asyncio.create_task(self._occupy_a_slot(attempt))
        self._may_have_left_work = not looks or self.claimer.left_work
        if looks:
            self.looked_at = began
            if self._has_siblings or self.claimer.saw_suspects:
                self._report()
        if hinted and looks and self.claimer.saw_other_graphs:
            wakeups.call_all_workers()
        if claimed and self._may_have_left_work:
            if len(self._tasks) < self.slots or calling_run.may_be_waiting():
                return _SIBLINGS_TURN_SECONDS if self._has_siblings else 0
            if self.leases.others_have_room:
                wakeups.call_a_worker(passed_on=True)  # One hint may stand for many runs.
        # Looking unasked covers delayed runs and lost hints, and is all there is without Redis.
        return _LOOK_SECONDS / (20 if redis.takes_no_writes() else 1)

    def _claim(self, slots: int) -> list[Attempt]:
        takes_suspects = not self._is_supervised
        first = self._claim_a_suspect(slots) if takes_suspects and self.claimer.saw_suspects else []
        had_seen = self.claimer.saw_suspects
        try:
            attempts = first + self._hold(self.claimer.claim(slots - len(first)))
        except Exception:
            if first:  # It is held, so it must be executed.
                return first
            raise
        if takes_suspects and self.claimer.saw_suspects and not had_seen:
            self._wake()
        return attempts

    def _claim_a_suspect(self, slots: int) -> list[Attempt]:
        """With no process to give them, the best is to keep suspects apart from each other."""
        if not any(run.suspect for run in self.under_way()):
            return self._hold(self.claimer.claim(min(slots, 1), suspects=True))
        if calling_run.may_be_waiting():  # Only those that a run here may be waiting for.
            return self._hold(self.claimer.claim(min(slots, 0), suspects=True))
        return []

    def _hold(self, claims: list[Claim]) -> list[Attempt]:
        """Hold their leases at once, since a node may be blocking the loop."""
        attempts = [Attempt(claim) for claim in claims]
        self._held.update(attempts)
        return attempts

    async def _recover_forever(self) -> None:
        while True:
            if await _logging_errors(db.run_request(recovery.recover_lapsed, self.claimer.graphs)):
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
        if attempt.stopped.done():
            self.leftovers.add(attempt.run.pk, attempt.unfinished)
        if self._has_siblings or len(self._tasks) >= self.slots:
            self._report()
        if thread_has_more and (self.is_stopping or len(self._tasks) >= self.slots):
            wakeups.call_a_worker()
        if thread_has_more or self._may_have_left_work or attempt.run.suspect:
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
        while self._tasks and time.monotonic() < self._cut_at:  # That time may be brought forward.
            await self._wait_for_attempts(_POLL_SECONDS)
        for attempt in self._tasks:
            attempt.stop(Cause.SHUTDOWN)
        await self._wait_for_attempts(settings.LEASE_SECONDS)

    async def _wait_for_attempts(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=seconds)

    def _warn_of_a_small_pool(self) -> None:
        if self._most_slots > settings.POSTGRES_POOL_SIZE * _SLOTS_PER_CONNECTION:
            logger.warning(
                "LANGGRAPH_POSTGRES_POOL_MAX_SIZE=%d is too small for %d slots: checkpoints will "
                "queue for a connection. Allow one for every %d slots.",
                *(settings.POSTGRES_POOL_SIZE, self._most_slots, _SLOTS_PER_CONNECTION),
            )


async def _logging_errors(work: Awaitable[Any]) -> Any:
    try:
        return await work
    except DATABASE_FAULTS as error:
        logger.warning("The database is unavailable: %s", error)
    except Exception:
        logger.exception("Looking for runs failed")
    return None
