"""Keeping a worker's processes going, and settling the runs of one that dies.

Runs ordinarily share a process, which claims for itself within the slots that it is granted. The
supervisor claims only suspects, and forks a one-run process for each.
"""

import asyncio
import itertools
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from billiard.common import human_status
from django.conf import settings

from agentserver import db, redis
from agentserver.background import eventloop
from agentserver.db import DATABASE_FAULTS
from agentserver.serving import process as serving
from agentserver.serving.supervision import health, messages, slots
from agentserver.serving.supervision.forkserver import ForkServer, News
from agentserver.serving.supervision.handle import Handle
from agentserver.serving.supervision.messages import Begin
from agentserver.serving.supervision.planning import Plan
from agentserver.telemetry import metrics
from runs import claiming, losses, recovery, wakeups
from runs.execution import vouching
from runs.execution.worker import new_name
from runs.losses import Blame, Ending
from runs.models import Run

logger = logging.getLogger(__name__)

_CHECK_SECONDS = 0.25
_HINT_SECONDS = 0.05
"""How long a process has to act on a hint before a sibling gets it."""
_PRELOAD_AFTER_SECONDS = 5
_PULSE_SECONDS = 5
_FROZEN_SECONDS = 5
_MOST_FAILED_STARTS = 3
_SHORT_LIFE_SECONDS = 5


class Supervisor:
    """`give_up` is called with a message if the worker cannot go on."""

    def __init__(self, plan: Plan, forks: ForkServer, give_up: Callable[[str], None]) -> None:
        self.name, self.slots, self._plan = new_name(), plan.slots, plan
        self._forks, self._give_up = forks, give_up
        self._names = (f"{self.name}/{number}" for number in itertools.count(1))
        self._processes: dict[str, Handle] = {}
        self._claimer = claiming.Claimer(next(self._names), plan.graphs)
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._has_started = self._is_stopping = False
        self._checked_at = time.monotonic()
        self._failed_starts = 0
        self._forks_again_at = 0.0
        self._suspects_wait = self._is_claiming = False
        self._suspects_sought_at = 0.0
        self._passed_on_at = 0.0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Start the processes and wait until they take runs. On leaving, wait until they end."""
        asyncio.get_running_loop().add_reader(self._forks.news, self._read_news)
        wakeups.listeners.append(self.take_hint)
        try:
            await self._until(self._is_ready_or_stopping)
            if not self._is_stopping:
                self._has_started = True
                self._start_chores()
            yield
        finally:
            self._stop()
            await self._until(lambda: not (self._processes or self._is_claiming))
            asyncio.get_running_loop().remove_reader(self._forks.news)
            for task in self._tasks:
                task.cancel()
            self._forks.close()
            await asyncio.to_thread(metrics.send)

    @property
    def is_stopping(self) -> bool:
        return self._is_stopping

    def under_way(self) -> list[Run]:
        return db.call(vouching.runs_of, list(self._processes))

    def take_hint(self, passed_on: bool) -> None:
        eventloop.get().call_soon_threadsafe(self._hint, passed_on)

    def stop_claiming(self) -> None:
        """Have every process hand its runs back and exit. Any thread may call it."""
        eventloop.get().call_soon_threadsafe(self._stop)

    def _stop(self) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            for process in self._processes.values():
                process.ask_to_leave(settings.BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS)
        self._steer()

    def _fail(self, message: str) -> None:
        if not self._is_stopping:
            self._give_up(message)
            self._stop()

    async def _until(self, condition: Callable[[], bool]) -> None:
        self._steer()
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    def _is_ready_or_stopping(self) -> bool:
        ready = [each for each in self._processes.values() if each.ready_at]
        if self._is_stopping or len(ready) < self._plan.processes:
            return self._is_stopping
        if 0 < self._plan.most_megabytes < (used := max(each.megabytes() for each in ready)):
            self._fail(
                f"agentserver: AGENTSERVER_MAX_MEMORY_MB is {self._plan.most_megabytes:g}, "
                f"but a process needs {used:.0f} MB before it has executed any run."
            )
        return True

    def _start_chores(self) -> None:
        redis.start_watching()
        self._repeat(_CHECK_SECONDS, self._check)
        self._repeat(_CHECK_SECONDS, self._count_waits)
        self._repeat(vouching.interval(), lambda: health.vouch(list(self._processes.values())))
        self._repeat(_PULSE_SECONDS, self._show_signs_of_life)
        if self._plan.most_megabytes:
            self._repeat(_CHECK_SECONDS, self._limit_memory)
        if self._plan.preloads:
            libraries = next(iter(self._processes.values())).libraries
            later = asyncio.get_running_loop().call_later
            later(_PRELOAD_AFTER_SECONDS, self._forks.preload, libraries)
        self._steer()

    def _steer(self) -> None:
        """Bring the processes and their slots in line with all that is known. It never waits."""
        self._changed.set()
        processes = self._processes.values()
        if self._is_stopping:
            for process in (each for each in processes if not (each.ready_at or each.run)):
                process.kill(Ending("was stopped as it started", Blame.NOBODY))
            return
        # One that has died is replaced after its burial, which decides how soon.
        shared = sum(
            not each.run and not (each.asked_to_leave or each.report.leaving) for each in processes
        )
        if may_fork := time.monotonic() >= self._forks_again_at:
            for _ in range(self._plan.processes - shared):
                self._fork(next(self._names))
        if (
            not self._has_started
        ):  # No run is taken until every process has shown that it can start.
            return
        wants_a_slot = self._is_claiming or (may_fork and self._has_room_for_a_suspect())
        slots.share_out(self.slots - wants_a_slot, processes)
        if wants_a_slot and not self._is_claiming and slots.free(self.slots, processes) > 0:
            self._is_claiming = True
            self._spawn(self._claim_a_suspect())
        self._spread_work()

    def _fork(self, name: str, claim: claiming.Claim | None = None) -> Handle:
        begin = Begin(
            name,
            1 if claim else self.slots,
            [claim.run.graph_id] if claim else self._plan.graphs,
            has_siblings=self._plan.processes > 1,
            is_first=not self._has_started,
            claim=claim,
            claimed_at=time.monotonic(),
        )
        self._processes[name] = Handle(begin, self._forks.fork(name), self._steer)
        return self._processes[name]

    # Hints

    def _hint(self, passed_on: bool, *, is_repeat: bool = False) -> None:
        """Pass a hint to the process with the fewest runs."""
        takers = [each for each in self._processes.values() if each.takes_runs and each.slots]
        if not takers:
            self._suspects_wait |= not passed_on
            if not passed_on:
                wakeups.call_a_worker(passed_on=True)
            return
        chosen = min(takers, key=self._unfitness)
        chosen.hint(passed_on)
        if len(takers) > 1 and not is_repeat:
            asyncio.get_running_loop().call_later(
                _HINT_SECONDS, self._hint_again, chosen, chosen.hinted_at
            )

    @staticmethod
    def _unfitness(process: Handle) -> tuple[bool, bool, int, float]:
        report = process.report
        is_slow = report.looked_at < process.hinted_at
        return report.active >= process.slots, is_slow, report.active, process.hinted_at

    def _hint_again(self, process: Handle, hinted_at: float) -> None:
        if process.report.looked_at < hinted_at:
            self._hint(passed_on=True, is_repeat=True)

    def _spread_work(self) -> None:
        """A process with siblings takes a few runs at a time, and the rest go round."""
        takers = [each for each in self._processes.values() if each.takes_runs]
        looks = [each.report.looked_at for each in takers if each.report.left_work]
        has_room = any(each.report.active < each.slots for each in takers)
        if len(takers) > 1 and has_room and max(looks, default=0) > self._passed_on_at:
            self._passed_on_at = max(looks)
            self._hint(passed_on=True)

    # Suspects

    def _has_room_for_a_suspect(self) -> bool:
        processes = self._processes.values()
        looks = [each.report.looked_at for each in processes if each.report.saw_suspects]
        # Suspects that the last claim could not take are held back, by a pause or a limit.
        self._suspects_wait |= max(looks, default=0) > self._suspects_sought_at
        apart = [each.run for each in processes if each.run and each.busy]
        is_full = len(apart) >= settings.MAX_SUSPECTS or any(map(losses.tolerates_no_other, apart))
        return self._suspects_wait and not is_full

    async def _claim_a_suspect(self) -> None:
        self._suspects_wait = False
        claims = await _logging_errors(db.run(self._claimer.claim, 1, suspects=True))
        if claims:
            process = self._fork(self._claimer.worker, claims[0])
            if self._is_stopping:
                process.ask_to_leave(settings.BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS)
        self._claimer.worker = next(self._names)
        self._suspects_wait |= bool(claims) and self._claimer.left_work
        self._suspects_sought_at = time.monotonic() + (not claims and self._claimer.saw_suspects)
        self._is_claiming = False
        self._steer()

    async def _count_waits(self) -> None:
        """Learn which runs wait for another, when their own process cannot lend it their slot."""
        processes = list(self._processes.values())
        matters = self._suspects_wait or any(not each.takes_runs for each in processes)
        asked = [each.name for each in processes if matters and each.report.may_be_waiting]
        waiting = await db.run(vouching.count_waiting, asked) if asked else {}
        for process in processes:
            process.waiting = waiting.get(process.name, 0)

    # Processes that end

    def _read_news(self) -> None:
        try:
            self._take(messages.receive(self._forks.news))
        except EOFError:
            asyncio.get_running_loop().remove_reader(self._forks.news)
            self._fail("agentserver: The worker's fork server has died.")
            for process in list(self._processes.values()):
                process.kill(ending := Ending("lost its fork server", Blame.NOBODY))
                process.ending = ending
                self._take(News(process.name, process.pid, status=1))

    def _take(self, news: News) -> None:
        if (process := self._processes.get(news.name)) and not process.is_dead:
            process.pid, process.is_stopped = news.pid, news.stopped
            if news.status is not None:
                process.is_dead = True
                self._spawn(self._bury(process, news.status))
            else:
                process.forgive_silence()
                self._steer()

    async def _bury(self, process: Handle, status: int) -> None:
        await process.hear_out()
        ending = process.ending
        how = f"ended with {human_status(status).replace('exitcode', 'exit code')}"
        if not (ending or process.ready_at):
            ending = Ending("could not start", Blame.NOBODY)
            await self._after_a_failed_start(
                process.failure or f"agentserver: A process {how} while it loaded the project."
            )
        elif not (ending or process.is_done):
            ending = Ending(how, Blame.WHOEVER_IS_ALONE)
            logger.error("Process %s %s", process.pid, how)
            metrics.process_ends.add("crash")
        lost = ending and await _logging_errors(db.run(_settle, process, ending))
        if process.ready_at and not (process.run or process.ending or process.is_done or lost):
            # It may be dying of the project's own code, and must not be replaced in a tight loop.
            is_young = time.monotonic() - process.ready_at < _SHORT_LIFE_SECONDS
            self._forks_again_at = max(self._forks_again_at, time.monotonic() + is_young)
        del self._processes[process.name]
        self._suspects_wait = True
        self._steer()

    async def _after_a_failed_start(self, message: str) -> None:
        if not self._has_started:
            return self._fail(message)
        if time.monotonic() < self._forks_again_at:  # It started together with the last failure.
            return None
        self._forks_again_at = math.inf
        with suppress(*DATABASE_FAULTS):  # An outage is waited out.
            await db.run(recovery.require_writable)
            self._failed_starts += 1
        if self._failed_starts >= _MOST_FAILED_STARTS:
            return self._fail(message)
        logger.error("A process could not start: %s", message.removeprefix("agentserver: "))
        self._forks_again_at = time.monotonic() + 2**self._failed_starts
        return None

    # Chores

    async def _check(self) -> None:
        was_frozen = time.monotonic() - self._checked_at > _FROZEN_SECONDS
        self._checked_at = time.monotonic()
        for process in self._processes.values():
            if was_frozen:
                process.forgive_silence()
            health.enforce(process, has_company=self.slots > 1)
            if process.ready_at and process.ready_at > self._forks_again_at:
                self._failed_starts = 0
        self._steer()

    async def _limit_memory(self) -> None:
        for process in list(self._processes.values()):
            await health.limit_memory(process, self._plan.most_megabytes)

    async def _show_signs_of_life(self) -> None:
        """Touch the pulse file, unless a process is blocked and is not going to be replaced."""
        patience = _PULSE_SECONDS + settings.STALL_SECONDS
        shared = [each for each in self._processes.values() if not each.run]
        if not any(health.is_stalled(each, patience) for each in shared):
            serving.touch_pulse_file()
        await asyncio.to_thread(metrics.send)

    def _repeat(self, seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
        async def forever() -> None:
            while True:
                await _logging_errors(chore())
                await asyncio.sleep(seconds)

        self._spawn(forever())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


def _settle(process: Handle, ending: Ending) -> int:
    return recovery.after_death_of(process.name, ending, process.nodes)


async def _logging_errors(work: Awaitable[Any]) -> Any:
    try:
        return await work
    except DATABASE_FAULTS as error:
        logger.warning("The database is unavailable: %s", error)
    except Exception:
        logger.exception("The supervisor met an error")
    return None
