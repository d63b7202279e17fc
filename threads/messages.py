"""Reading a thread's messages a page at a time, newest first.

A cursor names the oldest message of a page by its place in the list, counted from the start, so
new messages do not move it. It also has the message's fingerprint, for when earlier ones go.
"""

import re
import sys
from typing import Any, NamedTuple
from uuid import UUID

from agentserver.api.errors import Conflict
from agentserver.db import encryption
from agentserver.encoding import dumps
from threads import values


class Cursor(NamedTuple):
    place: int
    fingerprint: str

    def __str__(self) -> str:
        return f"{self.place}.{self.fingerprint}"

    @classmethod
    def parse(cls, text: str) -> "Cursor | None":
        found = re.fullmatch(r"([0-9]{1,9})\.([0-9a-f]{16})", text)
        return cls(int(found[1]), found[2]) if found else None


class Page(NamedTuple):
    messages: list[Any]
    total: int
    older: Cursor | None


def page(thread_id: UUID, key: str, limit: int, before: Cursor | None = None) -> Page:
    """The newest messages in the list `key` of the thread's values, or those before a cursor."""
    if before is None:
        found, total = values.list_slice(thread_id, key, None, limit)
        return _page(found, total, total)
    found, total = values.list_slice(thread_id, key, before.place + 1, limit + 1)
    if before.place < total and _fingerprint(found[-1]) == before.fingerprint:
        return _page(found[:-1], before.place, total)
    found, total = values.list_slice(thread_id, key, None, sys.maxsize)
    places = [at for at, each in enumerate(found) if _fingerprint(each) == before.fingerprint]
    if len(places) != 1:
        raise Conflict("before: That message is no longer in the list. Start from the newest.")
    (end,) = places
    return _page(found[max(0, end - limit) : end], end, total)


def _page(oldest_first: list[Any], end: int, total: int) -> Page:
    start = end - len(oldest_first)
    older = Cursor(start, _fingerprint(oldest_first[0])) if start else None
    return Page(oldest_first[::-1], total, older)


def _fingerprint(message: Any) -> str:
    """Of the message's id, which an edit keeps, or else of all of it."""
    known_by = isinstance(message, dict) and message.get("id")
    return encryption.passing_digest(dumps(known_by or message))[:16]
