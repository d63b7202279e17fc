"""Reading the log. Each reader pulls at its own pace, so a slow one holds a page at most."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from agentserver import redis
from agentserver.events import pieces, scripts, sealed_events
from agentserver.events.entries import BEGINNING, Entry, Event, EventId, keys, stream_key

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


async def pages(
    thread_id: str, after: EventId, run_id: str | None = None
) -> AsyncIterator[tuple[list[Entry], EventId]]:
    """Pages of the entries of a thread or of one of its runs, each with the id that it reached.

    A large event that has lost a piece is left out, and so is one that cannot be decrypted. The
    entry after it then shows a gap.
    """
    more = True
    while more:
        *found, more = await _read()(keys(thread_id), [str(after)])
        entries = []
        for header, body, digests in zip(found[::3], found[1::3], found[2::3], strict=True):
            entry = Entry.stored(thread_id, header, body + b"\n" if digests else body)
            after = entry.last
            if run_id not in (None, entry.run_id):
                continue
            if digests:
                if (data := await pieces.joined(thread_id, digests)) is None:
                    continue
                entry.lines[1] = data
            if await sealed_events.try_to_open(entry):
                entries.append(entry)
        if found:
            yield entries, after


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
