"""Reading the log. Each reader pulls at its own pace, so a slow one holds a page at most."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from agentserver import redis
from agentserver.events import scripts
from agentserver.events.entries import BEGINNING, Entry, Event, EventId, stream_key

EXPIRED = Event(None, b"gap", b'{"reason":"expired"}')
UNKNOWN_ID = Event(None, b"gap", b'{"reason":"unknown_id"}')


@dataclass(slots=True)
class Cursor:
    """The last event that a client has."""

    last: EventId

    def advance(self, entry: Entry, *, is_start: bool = False) -> list[Event]:
        """The entry's events that are new, after a gap event if some before them are missing."""
        last = self.last
        if entry.last <= last:
            return []
        self.last = entry.last
        if entry.after > last and not is_start:
            return [EXPIRED, *entry.events()]
        return [event for event in entry.events() if event.id and event.id > last]


async def pages(thread_id: str, after: EventId) -> AsyncIterator[list[Entry]]:
    more = True
    while more:
        *found, more = await _read()(keys=[stream_key(thread_id)], args=[str(after)])
        pairs = zip(found[::2], found[1::2], strict=True)
        if entries := [Entry.stored(thread_id, header, body) for header, body in pairs]:
            after = entries[-1].last
            yield entries


def newest_id(thread_id: object) -> EventId:
    if redis.is_silent():
        return BEGINNING
    try:
        newest: Any = redis.client().eval(scripts.NEWEST_ID, 1, stream_key(thread_id))
    except redis.REDIS_FAULTS:
        return BEGINNING
    return EventId.parse(newest.decode()) or BEGINNING


@cache
def _read() -> Any:
    return redis.async_client().register_script(scripts.READ)
