"""What the log holds.

An event's id is `epoch-number`. PostgreSQL gives a thread a higher epoch for each attempt, and
numbers are dense within one. Redis refuses an id that is not the highest, which fences a stale
attempt and makes an append safe to repeat. Each entry names the id before it, so a reader can tell
when something is missing.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from agentserver import redis

UNKNOWN_NUMBER = 2**31 - 1
"""Stands for the last number of an attempt that is under way or that crashed."""

PRIVATE = b"~"
"""Begins the name of an event that is for another protocol, and not for run or thread streams."""


class EventId(NamedTuple):
    epoch: int
    number: int

    def __str__(self) -> str:
        return f"{self.epoch}-{self.number}"

    @classmethod
    def parse(cls, text: str) -> "EventId | None":
        found = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", text)
        return cls(int(found[1]), int(found[2])) if found else None


BEGINNING = EventId(0, 0)


class Event(NamedTuple):
    id: EventId | None
    name: bytes
    data: bytes
    """One line of JSON."""


@dataclass(slots=True)
class Entry:
    """Consecutive events of one epoch, stored together."""

    thread_id: str
    run_id: str
    after: EventId
    epoch: int
    lines: list[bytes]
    """Each event's name, then its data."""
    opens: bool = False
    """These are the first events of the run."""
    ends: bool = False

    @property
    def first_number(self) -> int:
        return self.after.number + 1 if self.after.epoch == self.epoch else 1

    @property
    def last(self) -> EventId:
        return EventId(self.epoch, self.first_number + len(self.lines) // 2 - 1)

    def events(self) -> Iterator[Event]:
        pairs = zip(self.lines[::2], self.lines[1::2], strict=True)
        for number, (name, data) in enumerate(pairs, self.first_number):
            yield Event(EventId(self.epoch, number), name, data)

    def header(self) -> str:
        return f"{self.run_id} {self.after} {self.epoch} {self.opens:d} {self.ends:d}"

    @classmethod
    def stored(cls, thread_id: str, header: bytes, body: bytes) -> "Entry":
        run_id, after, epoch, opens, ends = header.decode().split(" ")
        previous = EventId(*map(int, after.split("-")))
        lines = body.split(b"\n")
        return cls(thread_id, run_id, previous, int(epoch), lines, opens == "1", ends == "1")


def stream_key(thread_id: object) -> str:
    """The key of a thread's log, and the name of the channel on which appends are announced."""
    return redis.key("events", f"{{{thread_id}}}")


def keys(thread_id: object) -> tuple[str, ...]:
    """All that Redis holds of a thread's log: its entries, their size, its pieces and tickets."""
    stream = stream_key(thread_id)
    return stream, f"{stream}:bytes", f"{stream}:pieces", f"{stream}:tickets"


def notice(run_id: object, ends: bool) -> bytes:
    return f"{run_id}{'!' if ends else ''}".encode()
