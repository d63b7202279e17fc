"""Deciding when a live process must be replaced or ended."""

import logging
import math
import time

from django.conf import settings

from agentserver import db
from agentserver.serving.supervision.handle import Handle
from agentserver.telemetry import metrics
from runs import losses
from runs.execution import vouching
from runs.losses import Blame, Ending

logger = logging.getLogger(__name__)

_HARD_MEMORY_LIMIT = 1.5
"""At this multiple of the limit, a process is no longer given time to hand its runs back."""
_SECONDS_TO_HAND_BACK = 5
_SECONDS_TO_CLEAN_UP = 60


def enforce(process: Handle, *, has_company: bool) -> None:
    """End a process that is out of hand. `has_company` says that other runs may depend on it."""
    now, report = time.monotonic(), process.report
    if process.is_stopped:  # By an operator or a debugger. Its leases lapse.
        return
    if report.leaving and not process.asked_to_leave:  # It got SIGTERM, or its one run is over.
        process.ask_to_leave(settings.BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS)
    long_ago = now - settings.LEASE_SECONDS
    unheard = next((run for run, since in process.told_to_stop.items() if since < long_ago), None)
    has_runs = report.active or is_stalled(process, _SECONDS_TO_HAND_BACK)  # Reports may be old.
    extra = _SECONDS_TO_HAND_BACK if has_runs else _SECONDS_TO_CLEAN_UP
    if defiant := report.defiant or unheard:
        _end(process, "defiant", f"did not stop run {defiant} when told to", Blame.NOBODY)
    elif process.cut_at + extra < long_ago:
        _end(process, "shutdown", "did not exit when told to", Blame.NOBODY)
    elif has_company and not process.run and is_stalled(process, settings.STALL_SECONDS):
        how = f"was blocked for {settings.STALL_SECONDS:g} s (AGENTSERVER_STALL_SECONDS)"
        _end(process, "stalled", how, Blame.UNKNOWN)
    elif report.lingering and not process.is_leaving:
        _retire(process, "lingering", f"still executes code of run {report.lingering}", math.inf)


def is_stalled(process: Handle, seconds: float) -> bool:
    answered_at = max(process.report.loop_at, process.forgiven_at)
    return bool(seconds and process.ready_at) and answered_at < time.monotonic() - seconds


async def limit_memory(process: Handle, limit: float) -> None:
    if not process.ready_at or (used := process.megabytes()) <= limit:
        return
    how = f"used {used:.0f} MB, over the limit of {limit:g} MB (AGENTSERVER_MAX_MEMORY_MB)"
    if process.run:
        _end(process, "memory", how, Blame.WHOEVER_IS_ALONE)
    elif used > limit * _HARD_MEMORY_LIMIT:
        _end(process, "memory", how, Blame.UNKNOWN)
    elif not process.is_over_memory:
        await db.run(losses.suspect_the_displaced, process.name)
        process.is_over_memory = True
        _retire(process, "memory", how, settings.BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS)


async def vouch(processes: list[Handle]) -> None:
    """Renew the leases of live processes that are not getting to it themselves."""
    late = time.monotonic() - 2 * vouching.interval()
    silent = {}
    for process in processes:
        is_live = not (process.is_stopped or process.is_dead or process.ending)
        if is_live and (process.ready_at or process.run) and process.report.renewed_at < late:
            silent[process.name] = process
        else:
            process.told_to_stop = {}
    if not silent:
        return
    held = await db.run(vouching.vouch, list(silent))
    for name, process in silent.items():
        to_stop = [run_id for run_id, should_stop in held[name].items() if should_stop]
        if process.run and process.report.active and not held[name]:  # Its run was deleted.
            to_stop = [str(process.run.pk)]
        since = process.told_to_stop
        process.told_to_stop = {run_id: since.get(run_id, time.monotonic()) for run_id in to_stop}


def _retire(process: Handle, reason: str, how: str, grace: float) -> None:
    logger.warning("Process %s %s, so it hands its runs back and is replaced", process.pid, how)
    metrics.process_ends.add(reason)
    process.ask_to_leave(grace)


def _end(process: Handle, reason: str, how: str, blame: Blame) -> None:
    if process.pid and not (process.ending or process.is_dead):
        logger.warning("Process %s %s, so it is killed", process.pid, how)
        if not process.asked_to_leave:
            metrics.process_ends.add(reason)
        process.kill(Ending(how, blame))
