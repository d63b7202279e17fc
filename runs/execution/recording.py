"""Handing over what an attempt has recorded, so that it is readable by the time the run ends."""

import asyncio
import logging
from dataclasses import replace

from agentserver import compat, db
from runs.steps import tracebacks, usage, writer
from runs.steps.endings import Report
from runs.steps.recorder import Recorder

logger = logging.getLogger(__name__)


async def recall_spending(recorder: Recorder) -> None:
    """Let the run's limits count what its earlier attempts used."""
    if recorder.run.attempt > 1 and usage.is_limited():
        recorder.spending = await db.run(usage.Spending.stored, recorder.run)


def of_error(recorder: Recorder, error: BaseException) -> Report:
    try:
        node = recorder.node_that_raised(error) or compat.nodes_that_raised(error)
        return Report(node=node, traceback=tracebacks.of(error))
    except Exception:
        logger.exception("The traceback of run %s cannot be read", recorder.run.pk)
        return Report()


async def for_the_finish(recorder: Recorder, report: Report | None) -> Report:
    """Add the steps that the finish should write. Usage, and any write under way, is waited for."""
    report = replace(report or Report(), in_flight=recorder.in_flight())
    if last_steps := recorder.hand_over():
        return replace(report, last_steps=last_steps if last_steps.steps else None)
    stored = asyncio.wrap_future(recorder.stored())
    await asyncio.wait([stored], timeout=writer.LONGEST_WAIT_SECONDS)
    return report


async def without_a_finish(recorder: Recorder) -> None:
    """Note what was in flight when the attempt learned that its run was no longer its own."""
    recorder.stored()
    if cut := recorder.in_flight():
        try:
            await db.run(writer.note_in_flight, recorder.run.pk, recorder.run.attempt, cut)
        except Exception as error:
            logger.warning("What run %s had in flight is not recorded: %s", recorder.run.pk, error)
