"""One attempt at a run, from its claim to the transaction that settles it."""

import asyncio
import logging
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.conf import settings

from agentserver.core import compat, db, self_wait
from agentserver.core.encoding import described, dumps
from agentserver.core.errors import DATABASE_FAULTS
from agentserver.core.events.writer import AttemptLog
from runs import aftermath, lifecycle, telemetry
from runs.audit import Reason
from runs.claiming import Claim
from runs.execution import drivers
from runs.feedback import tokens
from runs.lifecycle import Outcome
from runs.models import Cause, RunStatus
from threads import log
from threads.checkpoints.api import Fence, LeaseLost

logger = logging.getLogger(__name__)

# FOR SHARE, so that whoever takes the run over waits for a write in flight, and sees it.
_FENCE = """
    SELECT FROM runs_run
    WHERE run_id = %(fence_run)s AND attempt = %(fence_attempt)s
        AND status IS NOT DISTINCT FROM 'running'
    FOR SHARE
"""
_MOST_UNFLUSHED_BYTES = 4 * 2**20


class Attempt:
    def __init__(self, claim: Claim) -> None:
        self.claim, self.run = claim, claim.run
        run = claim.run
        self.fence = Fence(run.pk, _FENCE, {"fence_run": run.pk, "fence_attempt": run.attempt})
        self.log = AttemptLog(
            str(run.thread_id), str(run.pk), claim.log_tail, claim.epoch, opens=run.attempt == 1
        )
        self.control = compat.Drain()
        self.deadline = time.monotonic() + settings.BG_JOB_TIMEOUT_SECS
        self.draining: Future[None] = Future()
        self.stopped: Future[str] = Future()
        """Gives the cause, once something has asked the attempt to stop."""
        self.private_keys: list[str] | None = None
        """Known once the graph is built."""
        self._settling = False

    @property
    def deserves_its_lease(self) -> bool:
        """One that will not stop when told to loses it, and another process ends the run."""
        return self._settling or not self.stopped.done()

    def stop(self, cause: str) -> None:
        """From any thread. The first cause counts."""
        with suppress(InvalidStateError):
            self.stopped.set_result(cause)

    def drain(self) -> None:
        self.control.request()
        with suppress(InvalidStateError):
            self.draining.set_result(None)

    def emit(self, name: str, data: Any) -> None:
        self.log.emit(name.encode(), dumps(data))

    async def keep_pace(self) -> None:
        if self.log.unflushed_bytes > _MOST_UNFLUSHED_BYTES:
            await self.log.sent()

    async def make(self) -> bool:
        """Tells whether the thread has more runs waiting."""
        with telemetry.attempting(self.run), self_wait.executing(self.run.pk, self.run.thread_id):
            return await self._make()

    async def _make(self) -> bool:
        log.supply_closing(self.run.thread_id, self.claim.log_closing)
        self.emit("metadata", {"run_id": self.run.pk, "attempt": self.run.attempt})
        if self.run.kwargs.get("feedback_keys"):
            self.emit("feedback", tokens.urls(self.run))
        outcome = await self._outcome()
        last_event = self.log.close()
        if outcome is None:
            await db.run(log.forget_if_deleted, self.run.thread_id)
            return False
        if outcome.summary is None:
            outcome = replace(outcome, summary=await aftermath.summary(self.run, self.run.user))
        outcome = replace(outcome, last_event=last_event, private_keys=self.private_keys)
        self._settling = True
        await self.log.sent()
        return await db.run(self._settle, outcome)

    def _settle(self, outcome: Outcome) -> bool:
        try:
            return db.patiently(lifecycle.finish, self.run, outcome)
        except DATABASE_FAULTS:
            raise
        except Exception as error:  # Another attempt would only come to the same end.
            logger.exception("The outcome of run %s cannot be stored", self.run.pk)
            failure = replace(outcome, status=RunStatus.ERROR, error=described(error), summary=None)
            return db.patiently(lifecycle.finish, self.run, failure)

    async def _outcome(self) -> Outcome | None:
        """None leaves the run to whoever has it now, or to recovery."""
        execution = asyncio.create_task(self._execute())
        told_to_stop = asyncio.wrap_future(self.stopped)
        either: list[asyncio.Future[Any]] = [execution, told_to_stop]
        remaining = self.deadline - time.monotonic()
        await asyncio.wait(either, timeout=remaining, return_when=asyncio.FIRST_COMPLETED)
        if execution.done():
            return execution.result()
        self.stop(Cause.TIMEOUT)
        execution.cancel()
        await asyncio.wait([execution], timeout=settings.LEASE_SECONDS / 2)
        match cause := self.stopped.result():
            case Cause.LOST_LEASE:
                return None
            case Cause.TIMEOUT:
                return lifecycle.timed_out()
            case Cause.SHUTDOWN:
                return Outcome(RunStatus.PENDING, Reason(cause))
        return Outcome(RunStatus.INTERRUPTED, Reason(cause))

    async def _execute(self) -> Outcome | None:
        by_the_worker = Reason(Cause.WORKER)
        try:
            summary = await drivers.for_attempt(self).execute()
        except compat.GraphDrained:
            return Outcome(RunStatus.PENDING, Reason(Cause.SHUTDOWN))
        except LeaseLost:
            return None
        except DATABASE_FAULTS as error:
            logger.warning("Run %s lost the database, and will be retried: %s", self.run.pk, error)
            return None
        except BaseException as error:  # A node's sys.exit() or stray CancelledError too.
            if not self.stopped.done():
                logger.warning("Run %s failed", self.run.pk, exc_info=error)
            return Outcome(RunStatus.ERROR, by_the_worker, described(error))
        return Outcome(RunStatus.SUCCESS, by_the_worker, summary=summary)
