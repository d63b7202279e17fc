"""Waiting for a run's end. The answer always comes from PostgreSQL."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from agentserver.core import db
from agentserver.core.auth import User
from agentserver.core.encoding import Json, dumps
from agentserver.core.errors import DATABASE_FAULTS, BadRequest, NotFound
from agentserver.core.rows import Columns
from runs import lifecycle, recovery
from runs.models import Admitted, Run
from runs.streams.hub import Watch, watching
from threads import access, state, values
from threads.models import Thread

NO_ANSWER: Any = object()

_PROGRESS = Columns(
    Run, only=["thread", "status", "error", "checkpoint_id", "private_keys", "log_closing"]
)
_ENDED_ON = Columns(Thread, only=["checkpoint_id", "interrupts", *values.FIELDS])
_PROGRESS_AND_VALUES = f"""
    SELECT {_PROGRESS.sql}, ended.* FROM runs_run LEFT JOIN LATERAL (
        SELECT {_ENDED_ON.sql}, {values.PAGES_SQL} FROM threads_thread
        WHERE thread_id = runs_run.thread_id AND runs_run.status NOT IN ('pending', 'running')
        OFFSET 0
    ) ended ON true WHERE run_id = %(id)s
"""


def progress(run_id: object) -> Run | None:
    return _PROGRESS.one("WHERE run_id = %(id)s", {"id": str(run_id)})


async def look_up(watch: Watch, read: Callable[..., Any], *arguments: Any) -> Any:
    """While the database is away this gives `NO_ANSWER`, and the watch wakes again shortly."""
    try:
        return await db.run(read, *arguments)
    except DATABASE_FAULTS:
        asyncio.get_running_loop().call_later(1, lambda: watch.wake(doubt=True))
        return NO_ANSWER


async def when_over(
    thread_id: UUID, run_id: UUID, read: Callable[[Run | None], Any] = lambda run: run
) -> Any:
    """Wait, then call `read` on a database thread with the run, or None if it was deleted."""

    def read_if_over() -> Any:
        run = progress(run_id)
        return read(run) if run is None or run.finished else NO_ANSWER

    return await _first_answer(thread_id, run_id, read_if_over)


def body(run: Run, user: User | None, *, whole: bool) -> AsyncGenerator[bytes, None]:
    read = partial(_output_if_over, run.pk, user, whole)
    return _body(run.thread_id, run.pk, read, run.admitted)


async def _body(
    thread_id: UUID, run_id: UUID, read: Callable[[], Any], since: Admitted | None
) -> AsyncGenerator[bytes, None]:
    yield await _first_answer(thread_id, run_id, read, since)


def _output_if_over(run_id: UUID, user: User | None, whole: bool) -> Any:
    for row in db.execute(_PROGRESS_AND_VALUES, {"id": run_id}):
        run, of_thread = _PROGRESS.instance(row[: len(_PROGRESS)]), row[len(_PROGRESS) :]
        if not run.finished:
            return NO_ANSWER
        return dumps(output(run, user, _ENDED_ON.instance(of_thread, ["pages"]), whole=whole))
    return dumps(output(None, user))


async def _first_answer(
    thread_id: UUID, run_id: UUID, read: Callable[[], Any], since: Admitted | None = None
) -> Any:
    async with watching(thread_id, run_id, end_only=True, since=since) as watch:
        while True:
            await watch.woken()
            if (answer := await look_up(watch, read)) is not NO_ANSWER:
                return answer


async def once_stopped(thread_id: UUID, run_id: UUID) -> AsyncGenerator[bytes, None]:
    """Ends in bounded time even if this is the only process left."""
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(when_over(thread_id, run_id), 2)
            break
        with suppress(*DATABASE_FAULTS):
            await db.run(recovery.recover_lapsed)
    yield b"null"


def output(
    run: Run | None, user: User | None, thread: Thread | None = None, *, whole: bool = False
) -> Any:
    """A finished run's output with `__interrupt__`, or its `__error__`.

    With `whole`, it also has the values that the graph's output schema leaves out.
    """
    if run is None or run.error:
        return {"__error__": run.error if run else lifecycle.GONE}
    try:
        thread = thread or access.find(run.thread_id, whole=True, discarded=True)
    except NotFound:
        return output(None, user)
    final, interrupts = _as_it_ended(thread, run, user) or (
        values.whole(thread) if thread.checkpoint_id else {},
        [each for of_task in thread.interrupts.values() for each in of_task],
    )
    if isinstance(final, dict) and not whole and (private := _private_keys(run, user, final)):
        final = {key: value for key, value in final.items() if key not in private}
    if not interrupts:
        return final
    return {**(final if isinstance(final, dict) else {}), "__interrupt__": interrupts}


def _private_keys(run: Run, user: User | None, final: Json) -> list[str]:
    if run.private_keys is not None:
        return run.private_keys
    try:  # No attempt got as far as building the graph: the run was cancelled first, say.
        return state.private_keys(run.thread_id, run.config, user) if final else []
    except (BadRequest, NotFound):
        return list(final)


def _as_it_ended(thread: Thread, run: Run, user: User | None) -> tuple[Any, Any] | None:
    """The run's own state, if the thread has moved on and the checkpoint is still there."""
    if run.checkpoint_id in (None, thread.checkpoint_id):
        return None
    thread.run_config = run.config
    with suppress(BadRequest, NotFound):
        snapshot = state.read(thread, user, {"checkpoint_id": run.checkpoint_id})
        if snapshot.created_at:
            return snapshot.values, snapshot.interrupts
    return None
