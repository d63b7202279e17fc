"""Makes things go wrong inside a worker, at the moment that a run's metadata names."""

import asyncio
import ctypes
import os
import time
from pathlib import Path
from types import SimpleNamespace

from langgraph.checkpoint.base import id as checkpoint_ids

from agentserver import db
from agentserver.background import eventloop
from runs import claiming, lifecycle, signals
from runs.execution import executor, resumption
from runs.execution import worker as workers
from threads.checkpoints.run_saver import RunSaver

NOTES = Path(os.environ["TEST_NOTES"])

_first_attempts, _hoarded = {}, []
_outcome, _store, _claim = executor._run_until_stopped, RunSaver._astore, claiming._execute
_note, _end = resumption._note, lifecycle._end


def note(thread_id, line):
    with (NOTES / str(thread_id)).open("a") as notes:
        notes.write(f"{line}\n")


def is_released(thread_id):
    return (NOTES / f"{thread_id}.released").exists()


def block(thread_id):
    while not is_released(thread_id):
        time.sleep(0.05)


def hold_the_gil(thread_id):
    """One C call that lets no other thread run until the test releases it."""
    waiting = f"until [ -e {NOTES}/{thread_id}.released ]; do sleep 0.05; done"
    ctypes.PyDLL(None).system(waiting.encode())


def hoard(megabytes):
    _hoarded.append(b"x" * (megabytes * 2**20))


def set_clock_ahead(seconds):
    checkpoint_ids.time = SimpleNamespace(time_ns=lambda: time.time_ns() + seconds * 10**9)


async def moment(run_id):
    """Each start of a node and each write is one. From a `freeze` on, none passes."""
    if not (attempt := _first_attempts.get(str(run_id))):
        return
    plan = attempt.run.metadata
    note(attempt.run.thread_id, "moment")
    attempt.moments += 1
    if attempt.moments <= plan["at"]:
        return
    if plan["mishap"] == "freeze":
        await _freeze(attempt)
    elif plan["mishap"] == "drain":
        attempt.drain()
    elif plan["mishap"] == "cut":
        attempt.stop("shutdown")


async def _freeze(attempt):
    note(attempt.run.thread_id, "frozen")
    await asyncio.Event().wait()


async def _outcome_with_mishap(attempt):
    mishap = attempt.run.attempt == 1 and attempt.run.metadata.get("mishap")
    _first_attempts[str(attempt.run.pk)], attempt.moments = mishap and attempt, 0
    outcome = await _outcome(attempt)
    if mishap == "freeze":
        await _freeze(attempt)
    return outcome


async def _store_with_mishap(saver, change):
    await moment(saver._writer.fence.run_id)
    await _store(saver, change)


async def _note_with_mishap(run, before):
    await moment(run.pk)
    await _note(run, before)


def _claim_with_mishap(*arguments):
    made = _claim(*arguments)
    for claim in made[0] if made else ():
        if claim.run.metadata.get("blocks_the_loop_at_its_claim"):
            eventloop.get().call_soon_threadsafe(block, claim.run.thread_id)
    return made


def _end_with_mishap(thread, run, outcome):
    if thread.metadata.get("slow_to_end"):
        time.sleep(1)
    if run.metadata.get("ends_as_the_gil_is_held"):
        note(run.thread_id, "ending")
        hold_the_gil(run.thread_id)
    _end(thread, run, outcome)


def _refuse_to_end(run, summary, **_):
    refused = run.metadata.get("refuses_to_end")
    if refused == "always" or (refused == "with its state" and summary):
        raise ValueError("this cannot be stored")


def _stall_once(run, **_):
    """As a worker does that is frozen while it holds the thread's lock."""
    if run.metadata.get("stalls_as_it_ends") and not is_released(run.thread_id):
        (NOTES / f"{run.thread_id}.released").touch()
        db.execute("SET LOCAL idle_in_transaction_session_timeout = 1", {})
        time.sleep(1)


if os.environ.get("TEST_NEVER_LOOKS"):
    workers._LOOK_SECONDS = 3600
signals.ended.connect(_stall_once)
executor._run_until_stopped, RunSaver._astore = _outcome_with_mishap, _store_with_mishap
claiming._execute, resumption._note = _claim_with_mishap, _note_with_mishap
lifecycle._end = _end_with_mishap
signals.ended.connect(_refuse_to_end)
