"""Carrying out an attempt, from its first event to the transaction that ends it."""

import asyncio
import logging
import time
from dataclasses import replace
from typing import Any

from django.conf import settings

from agentserver import compat, db
from agentserver.db import DATABASE_FAULTS, encryption
from agentserver.db.encryption import datakeys, documents, sealing
from agentserver.db.fields import open_fields
from agentserver.encoding import error_json
from agentserver.node.errors import NodeDied
from agentserver.runtime import calling_run
from runs import last_state, lifecycle, recovery, telemetry
from runs.audit import Reason
from runs.execution import drivers, leftovers, recording, stopped, whereabouts
from runs.execution.attempt import Attempt
from runs.execution.refusals import Refusal
from runs.feedback import tokens
from runs.lifecycle import Outcome
from runs.models import Cause, Run, RunStatus
from runs.steps import callbacks, writer
from runs.steps.usage import RunLimitReached
from threads import log
from threads.checkpoints.api import LeaseLost

logger = logging.getLogger(__name__)


async def execute(attempt: Attempt) -> bool:
    """Run the graph and store the outcome. Tells whether the thread has more runs waiting."""
    if not encryption.covers_documents():
        return await _execute(attempt)
    with encryption.under(encryption.context_of(attempt.run.config)):
        try:
            key = await db.run_request(_decrypt, attempt)
        except encryption.EncryptionError as error:
            attempt.let_go = attempt.settling = True
            failure = Outcome(RunStatus.ERROR, Reason(Cause.WORKER), error_json(error))
            return await db.run(_finish_without_keys, attempt.run, failure)
        with datakeys.holding(key):
            return await _execute(attempt)


def _decrypt(attempt: Attempt) -> datakeys.Key | None:
    """Open what the claim left encrypted, and get the key under which the run will write."""
    open_fields(attempt.run)
    if isinstance(closing := attempt.claim.log_closing, documents.Unopened):
        opened = documents.from_store(documents.Place("thread", "log_closing"), closing.stored)
        attempt.claim = replace(attempt.claim, log_closing=opened)
    return sealing.data_key()


async def _execute(attempt: Attempt) -> bool:
    run = attempt.run
    with telemetry.attempting(run), calling_run.executing(run.pk, run.attempt):
        log.supply_closing(run.thread_id, attempt.claim.log_closing)
        attempt.emit("metadata", {"run_id": run.pk, "attempt": run.attempt})
        if run.options.feedback_keys:
            attempt.emit("feedback", tokens.urls(run))
        with (
            whereabouts.followed(run),
            leftovers.noting(attempt.unfinished),
            callbacks.recording(attempt.recorder),
        ):
            outcome = await _run_until_stopped(attempt)
        attempt.let_go = True
        attempt.recorder.close()
        last_event = attempt.log.close()
        if outcome is None:
            await recording.without_a_finish(attempt.recorder)
            if death := attempt.node_died:
                await attempt.log.sent()
                nodes = attempt.reported_steps.nodes
                await db.run_request(recovery.after_death_of_node, run, death, nodes)
            await db.run(log.forget_if_deleted, run.thread_id)
            return bool(attempt.node_died)
        left_as_it_was = outcome.refused and run.attempt == 1 and not attempt.listener.wrote
        if outcome.summary is None and not left_as_it_was:
            outcome = replace(outcome, summary=await last_state.aread_summary(run, run.user))
        attempt.settling = True
        outcome = replace(
            outcome,
            last_event=last_event,
            private_keys=attempt.private_keys,
            raised=attempt.listener.raised,
            report=await recording.for_the_finish(attempt.recorder, outcome.report),
        )
        await attempt.log.sent()
        return await db.run(_finish, run, outcome)


def _finish(run: Run, outcome: Outcome) -> bool:
    if (report := outcome.report) and (steps := report.last_steps):
        try:
            return lifecycle.finish(run, outcome)
        except Exception:  # Whatever is wrong, the steps must not be what fails the run.
            outcome = replace(outcome, report=replace(report, last_steps=None))
            db.release_connection()
        finally:
            if not steps.is_stored:
                writer.now(steps)
    try:
        return db.retry_during_outage(lifecycle.finish, run, outcome)
    except DATABASE_FAULTS:
        raise
    except Exception as error:  # Another attempt would only come to the same end.
        logger.exception("The outcome of run %s cannot be stored", run.pk)
        failure = replace(outcome, status=RunStatus.ERROR, error=error_json(error), summary=None)
    try:
        return db.retry_during_outage(lifecycle.finish, run, failure)
    except encryption.EncryptionError as error:
        return _finish_without_keys(run, replace(failure, error=error_json(error), report=None))


@encryption.without_keys()
def _finish_without_keys(run: Run, failure: Outcome) -> bool:
    """End a run whose tenant's key cannot be had. Nothing of the run's own is stored."""
    return db.retry_during_outage(lifecycle.finish, run, failure)


async def _run_until_stopped(attempt: Attempt) -> Outcome | None:
    """The outcome, or None to leave the run to whoever has it now, or to recovery."""
    if attempt.run.cancel_action:  # It was cancelled while it waited for this attempt.
        return Outcome(RunStatus.INTERRUPTED, Reason.for_cancel_of(attempt.run))
    leftovers.note(execution := asyncio.create_task(_run_graph(attempt)))
    told_to_stop = asyncio.wrap_future(attempt.stopped)
    either: list[asyncio.Future[Any]] = [execution, told_to_stop]
    remaining = attempt.deadline - time.monotonic()
    await asyncio.wait(either, timeout=remaining, return_when=asyncio.FIRST_COMPLETED)
    if execution.done():
        return execution.result()
    attempt.stop(Cause.TIMEOUT)
    execution.cancel()
    await asyncio.wait([execution], timeout=settings.LEASE_SECONDS / 2)
    attempt.let_go = True  # Keeping an answer may take long, and is no refusal to stop.
    match cause := attempt.stopped.result():
        case Cause.LOST_LEASE:
            return None
        case Cause.TIMEOUT:
            return lifecycle.timed_out()
        case Cause.SHUTDOWN:
            return Outcome(RunStatus.PENDING, Reason(cause))
    return Outcome(RunStatus.INTERRUPTED, Reason(cause), summary=await stopped.keep_answer(attempt))


async def _run_graph(attempt: Attempt) -> Outcome | None:
    by_the_worker = Reason(Cause.WORKER)
    try:
        await recording.recall_spending(attempt.recorder)
        summary = await drivers.for_attempt(attempt).execute()
    except compat.GraphDrained:
        return Outcome(RunStatus.PENDING, Reason(Cause.SHUTDOWN))
    except LeaseLost:
        return None
    except NodeDied as death:
        attempt.node_died = death
        attempt.recorder.stop()
        return None
    except DATABASE_FAULTS as error:
        logger.warning("Run %s lost the database, and will be retried: %s", attempt.run.pk, error)
        return None
    except Refusal as error:
        logger.info("Run %s was refused: %s", attempt.run.pk, error)
        return Outcome(RunStatus.ERROR, by_the_worker, error_json(error), refused=True)
    except BaseException as error:  # A node's sys.exit() or stray CancelledError too.
        return _failed(attempt, attempt.recorder.refusal or error)
    if attempt.recorder.refusal:  # The graph caught it outside any node.
        return _failed(attempt, attempt.recorder.refusal)
    return Outcome(RunStatus.SUCCESS, by_the_worker, summary=summary)


def _failed(attempt: Attempt, error: BaseException) -> Outcome:
    reason = Reason(Cause.WORKER)
    if isinstance(error, RunLimitReached):
        logger.info("Run %s reached %s", attempt.run.pk, error.setting)
        reason = Reason(Cause.LIMIT, error.setting)
    elif not attempt.stopped.done():
        logger.warning("Run %s failed", attempt.run.pk, exc_info=error)
    report = recording.of_error(attempt.recorder, error)
    return Outcome(RunStatus.ERROR, reason, error_json(error), report=report)
