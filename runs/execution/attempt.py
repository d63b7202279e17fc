"""One attempt at a run: its fence, its event log, and the signals that stop it."""

import math
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from django.conf import settings

from agentserver import compat
from agentserver.encoding import dumps
from agentserver.events.writer import AttemptLog
from agentserver.node.errors import NodeDied
from runs.claiming import Claim
from runs.execution.leftovers import Work
from runs.execution.listener import AttemptListener
from runs.execution.replies import Replies
from runs.steps.recorder import Recorder
from runs.steps.reported import ReportedSteps
from threads.checkpoints.api import Fence

# FOR SHARE, so that whoever takes the run over waits for a write in flight, and sees it.
_FENCE = """
    SELECT true FROM runs_run
    WHERE run_id = %(fence_run)s AND attempt = %(fence_attempt)s
        AND status IS NOT DISTINCT FROM 'running'
    FOR SHARE
"""
_MOST_UNFLUSHED_BYTES = 4 * 2**20


class Attempt:
    def __init__(self, claim: Claim, claimed_at: float | None = None) -> None:
        claimed_at = claimed_at or time.monotonic()
        self.claim, self.run = claim, claim.run
        run = claim.run
        self.listener = AttemptListener(run.updated_at, claimed_at)
        self.recorder = Recorder(run, claimed_at)
        self.reported_steps = ReportedSteps(self.recorder)
        self.node_died: NodeDied | None = None
        owner = {"fence_run": run.pk, "fence_attempt": run.attempt}
        self.fence = Fence(run.pk, _FENCE, owner, self.listener)
        self.log = AttemptLog(
            str(run.thread_id), str(run.pk), claim.log_tail, claim.epoch, opens=run.attempt == 1
        )
        self.control = compat.Drain()
        self.deadline = claimed_at + settings.BG_JOB_TIMEOUT_SECS
        self.draining: Future[None] = Future()
        self.stopped: Future[str] = Future()
        """Gives the cause, once something has asked the attempt to stop."""
        self.private_keys: list[str] | None = None
        """Known once the graph is built."""
        self.replies: Replies | None = None
        """What it has streamed, if the run keeps a stopped answer."""
        self.unfinished: set[Work] = set()
        """The graph's task, and its synchronous code that is under way."""
        self.let_go = False
        """The executor no longer waits for the graph."""
        self.settling = False
        self._stopped_at = math.inf

    @property
    def is_defiant(self) -> bool:
        return not self.let_go and time.monotonic() - self._stopped_at > settings.LEASE_SECONDS

    @property
    def keeps_lease(self) -> bool:
        """Whether to renew the lease. An attempt that will not stop when told to loses it."""
        return self.settling or not self.stopped.done()

    def stop(self, cause: str) -> None:
        """Cut the attempt short, from any thread. The first cause counts."""
        self.recorder.stop()
        with suppress(InvalidStateError):
            self.stopped.set_result(cause)
            self._stopped_at = time.monotonic()

    def drain(self) -> None:
        """Ask the graph to stop at its next checkpoint."""
        self.control.request()
        with suppress(InvalidStateError):
            self.draining.set_result(None)

    def emit(self, name: str, data: Any) -> None:
        self.log.emit(name.encode(), dumps(data))

    async def keep_pace(self) -> None:
        """Wait if the graph has streamed much more than Redis has taken."""
        if self.log.unflushed_bytes > _MOST_UNFLUSHED_BYTES:
            await self.log.sent()
