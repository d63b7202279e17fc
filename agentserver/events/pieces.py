"""Large events, whose pieces Redis holds once for each thread.

Each `values` event repeats nearly all of the one before it, so a log of whole events would hold a
copy of the state for every step. An entry therefore lists its event's pieces by their digests.

Storing an event takes a *ticket*, which is Redis's time, and marks each of its pieces with it.
Entries leave the log oldest first, so a piece can go with the last entry whose ticket it has.
"""

import threading
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from cachetools import LRUCache
from django.conf import settings

from agentserver import redis
from agentserver.events import cutting, scripts
from agentserver.events.cutting import DIGEST_BYTES
from agentserver.events.entries import keys, stream_key

LARGE_BYTES = 64 * 1024

STAND_IN = [b"gap", b'{"reason":"expired"}']
"""What a reader from release 0.1.0, which knows no pieces, finds in place of a large event."""

_OLD_READERS = "none"
"""Each process from release 0.1.0 that has served a stream listens to this thread's channel."""
_LEAST_LIFETIME_SECONDS = 60
_READ_AT_ONCE = 256 * DIGEST_BYTES

# Enough for about 200 MB of events, in 4 MB.
_recent_cuts: LRUCache[str, cutting.Cuts] = LRUCache(20_000, lambda cuts: len(cuts) + 1)
_recent_lock = threading.Lock()


class Listing(NamedTuple):
    """What an entry holds in place of a large event's data."""

    ticket: bytes
    digests: bytes
    added: bytes
    """The digests of the pieces that no earlier event had."""


def store(thread_id: str, data: bytes) -> Listing | None:
    """Give Redis the pieces that it lacks, or return None if the event must be logged whole.

    That is so while an older process serves streams, during a rolling upgrade.
    """
    ticket, digests, added = b"", [], list[bytes]()
    lifetime = int(max(settings.RESUMABLE_STREAM_TTL_SECONDS, _LEAST_LIFETIME_SECONDS) * 1000)
    with _recent_lock:
        cutter = cutting.Cutter(_recent_cuts.pop(thread_id, {}))
    for batch in cutter.batches(data):
        listed = b"".join(piece.digest for piece in batch)
        arguments = [lifetime, ticket, listed, stream_key(_OLD_READERS)]
        if not (marked := _script(scripts.MARK_PIECES)(keys(thread_id), arguments)):
            return None
        ticket, *lacking = marked
        if new := {batch[at].digest: batch[at].content for at in lacking}:
            sizes = [len(content) for content in new.values()]
            arguments = [lifetime, ticket, b"".join(new), b"".join(new.values()), *sizes]
            _script(scripts.ADD_PIECES)(keys(thread_id), arguments)
        digests.append(listed)
        added += new
    with _recent_lock, suppress(ValueError):  # It alone may be more than the cache holds.
        _recent_cuts[thread_id] = cutter.cuts
    return Listing(ticket, b"".join(digests), b"".join(added))


async def joined(thread_id: str, digests: bytes) -> bytes | None:
    """A large event's data, or None if a piece of it is gone."""
    parts, at = [], 0
    while at < len(digests):
        found = await _reading()(keys(thread_id), [digests[at : at + _READ_AT_ONCE]])
        if not found:
            return None
        count, content = found
        parts.append(content)
        at += count * DIGEST_BYTES
    return b"".join(parts)


@cache
def _script(text: str) -> Any:
    return redis.client().register_script(text)


@cache
def _reading() -> Any:
    return redis.async_client().register_script(scripts.READ_PIECES)
