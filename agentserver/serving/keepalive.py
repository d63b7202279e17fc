"""When open streams send their keep-alives.

Streams that are due at about the same time share a timer, and go out in one turn of the loop.
"""

import asyncio
import contextvars
import math
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings

_BEATS_AN_INTERVAL = 25

_beats: dict[tuple[asyncio.AbstractEventLoop, int], set[asyncio.Event]] = {}


@contextmanager
def beating(due: asyncio.Event) -> Iterator[None]:
    """Set `due` once in every interval, beginning at most one interval from now."""
    loop, interval = asyncio.get_running_loop(), settings.KEEP_ALIVE_SECONDS
    step = interval / _BEATS_AN_INTERVAL
    beat = math.floor(loop.time() / step)
    key = loop, beat % _BEATS_AN_INTERVAL

    def ring(at: float) -> None:
        if not sharing:
            del _beats[key]
            return
        for event in sharing:
            event.set()
        at = max(at + interval, loop.time())
        loop.call_at(at, ring, at)

    if (sharing := _beats.setdefault(key, fresh := set[asyncio.Event]())) is fresh:
        first = beat * step + interval
        # An empty context, so that the timer does not hold on to the request that began it.
        loop.call_at(first, ring, first, context=contextvars.Context())
    sharing.add(due)
    try:
        yield
    finally:
        sharing.discard(due)
