"""Waiting for a run's end. The answer always comes from PostgreSQL."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from agentserver import db
from agentserver.api.errors import BadRequest, NotFound
from agentserver.auth.callers import User
from agentserver.db import DATABASE_FAULTS, prepared
from agentserver.encoding import Json, dumps
from runs import lifecycle, recovery
from runs.models import Admitted, Run
from runs.streams.hub import Watch, watching
from threads import state, values
from threads.models import Thread

NO_ANSWER: Any = object()


def progress(run_id: object) -> Run | None:
    return prepared.get(_progress, run_id)


def _progress() -> QuerySet[Run]:
    return Run.objects.only(
        "thread", "status", "error", "checkpoint_id", "private_keys", "log_closing"
    )


def _with_its_thread(run_id: UUID, thread_id: UUID) -> Run | None:
    if not (both := prepared.get_both(_progress, run_id, _whole_threads, thread_id)):
        return None
    run, thread = both
    run.thread = thread
    return run


def _whole_threads() -> QuerySet[Thread]:
    return values.with_pages(Thread.with_discarded.all())


async def look_up(watch: Watch, read: Callable[..., Any], *arguments: Any) -> Any:
    """Call `read` on a request thread.

    While the database is away this gives `NO_ANSWER`, and the watch wakes again shortly.
    """
    try:
        return await db.run_request(read, *arguments)
    except DATABASE_FAULTS:
        asyncio.get_running_loop().call_later(1, lambda: watch.wake(recheck=True))
        return NO_ANSWER


async def when_over(
    thread_id: UUID,
    run_id: UUID,
    read: Callable[[Run | None], Any] = lambda run: run,
    since: Admitted | None = None,
) -> Any:
    """Wait, then call `read` on a request thread with the run, or None if it was deleted."""

    def read_if_over() -> Any:
        run = _with_its_thread(run_id, thread_id) if watch.heard_the_end else progress(run_id)
        return read(run) if run is None or run.finished else NO_ANSWER

    async with watching(thread_id, run_id, end_only=True, since=since) as watch:
        while True:
            await watch.woken()
            if (answer := await look_up(watch, read_if_over)) is not NO_ANSWER:
                return answer


def body(run: Run, user: User | None, *, whole: bool) -> AsyncGenerator[bytes, None]:
    # Only these are kept, so that a waiting request does not hold on to the run's input.
    thread_id, run_id, since = run.thread_id, run.pk, run.admitted

    async def chunks() -> AsyncGenerator[bytes, None]:
        yield await when_over(
            thread_id,
            run_id,
            lambda ended: dumps(output(ended, user, whole=whole, to_send=True)),
            since,
        )

    return chunks()


async def once_stopped(thread_id: UUID, run_id: UUID) -> AsyncGenerator[bytes, None]:
    """A response body that ends with a cancelled run, even if no worker is left to stop it."""
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(when_over(thread_id, run_id), 2)
            break
        with suppress(*DATABASE_FAULTS):
            await db.run_request(recovery.recover_lapsed)
    yield b"null"


def output(
    run: Run | None, user: User | None, *, whole: bool = False, to_send: bool = False
) -> Any:
    """A finished run's output with `__interrupt__`, or its `__error__`.

    With `whole`, it also has the values that the graph's output schema leaves out. With `to_send`,
    it is good only for encoding.
    """
    if run is None or run.error:
        return {"__error__": run.error if run else lifecycle.GONE}
    if not (thread := _thread_of(run)):
        return output(None, user)
    is_latest = run.checkpoint_id in (None, thread.checkpoint_id)
    final, interrupts = _as_it_ended(thread, run, user) or (
        values.whole(thread, to_send=to_send) if thread.checkpoint_id else {},
        [each for of_task in thread.interrupts.values() for each in of_task if is_latest],
    )
    if isinstance(final, dict) and not whole and (private := _private_keys(run, user, final)):
        final = {key: value for key, value in final.items() if key not in private}
    if not interrupts:
        return final
    return {**(final if isinstance(final, dict) else {}), "__interrupt__": interrupts}


def _thread_of(run: Run) -> Thread | None:
    was_read_with_it = Run.thread.is_cached(run) and "pages" in vars(run.thread)
    return run.thread if was_read_with_it else prepared.get(_whole_threads, run.thread_id)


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
