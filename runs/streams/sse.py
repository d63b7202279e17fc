"""Events as server-sent frames, and the filters that clients choose."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from agentserver.events.entries import PRIVATE, Event
from runs.streams.following import Batches

_CONTROL = {b"metadata", b"error", b"gap", b"feedback", b"command"}


async def frames(batches: Batches) -> AsyncGenerator[bytes, None]:
    async with aclosing(batches):
        async for batch in batches:
            if shown := [_frame(event) for event in batch if not event.name.startswith(PRIVATE)]:
                yield b"".join(shown)


def of_run_modes(batches: Batches, modes: list[str]) -> Batches:
    wanted = _CONTROL | {mode.removesuffix("-tuple").encode() for mode in modes}
    # "updates|inner:1" and "messages/partial" belong to the modes they begin with.
    return _kept(batches, lambda name: name.partition(b"|")[0].partition(b"/")[0] in wanted)


def of_thread_modes(batches: Batches, modes: list[str]) -> Batches:
    def is_wanted(name: bytes) -> bool:
        if name == b"state_update":
            return "state_update" in modes
        return (
            name == b"gap" or "run_modes" in modes or ("lifecycle" in modes and name == b"metadata")
        )

    return _kept(batches, is_wanted)


async def _kept(batches: Batches, is_wanted: Callable[[bytes], bool]) -> Batches:
    async with aclosing(batches):
        async for batch in batches:
            yield [event for event in batch if is_wanted(event.name)]


def _frame(event: Event) -> bytes:
    if event.id is None:
        return b"event: %s\ndata: %s\n\n" % (event.name, event.data)
    return b"event: %s\ndata: %s\nid: %d-%d\n\n" % (event.name, event.data, *event.id)
