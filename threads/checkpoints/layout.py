"""Where a checkpoint's values lie among the items of its namespace.

Each channel numbers its items in a lane of its own, so a list that grows by appending stays one
span however many other channels grow beside it.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple
from zlib import crc32

import ormsgpack

from threads.checkpoints.values import Pieces

LANE_BITS = 32
INLINE_BYTES = 96

Span = tuple[int, int]
"""The first number, and the one after the last."""


class Place(NamedTuple):
    """One channel's value: a small piece held in the body itself, or item numbers."""

    shape: int
    inline: bytes | None
    numbers: list[int]

    def pieces(self, items: Mapping[int, bytes]) -> list[bytes]:
        return [self.inline] if self.inline else [items[number] for number in self.numbers]


@dataclass
class Layout:
    header: dict[str, Any] = field(default_factory=lambda: {"channel_versions": {}})
    """The checkpoint without its values."""
    places: dict[str, Place] = field(default_factory=dict)
    lane_lengths: dict[int, int] = field(default_factory=dict)
    """Where numbering goes on, unless a fork has been there first."""
    digests: dict[int, bytes] = field(default_factory=dict)
    """Item hashes by number. They are never stored, so they tell nothing of encrypted state."""

    @classmethod
    def unpack(cls, body: bytes) -> "Layout":
        header, packed, lane_lengths = ormsgpack.unpackb(body, option=ormsgpack.OPT_NON_STR_KEYS)
        places = {
            channel: Place(shape, inline, _numbers(spans, lane(channel) << LANE_BITS))
            for channel, (shape, inline, spans) in packed.items()
        }
        return cls(header, places, lane_lengths)

    def pack(self) -> bytes:
        packed = {
            channel: (shape, inline, _spans(numbers, lane(channel) << LANE_BITS))
            for channel, (shape, inline, numbers) in self.places.items()
        }
        body = (self.header, packed, self.lane_lengths)
        return ormsgpack.packb(body, option=ormsgpack.OPT_NON_STR_KEYS)

    def multirange(self) -> str:
        spans = (span for place in self.places.values() for span in _spans(place.numbers))
        return "{" + ",".join(f"[{first},{end})" for first, end in spans) + "}"

    def version(self, channel: str) -> Any:
        return self.header["channel_versions"].get(channel)

    def learn(self, items: Mapping[int, bytes]) -> None:
        self.digests = {number: _digest(data) for number, data in items.items()}

    def carry(self, channel: str, parent: "Layout") -> None:
        if place := parent.places.get(channel):
            self.places[channel] = place
            self.digests.update((number, parent.digests[number]) for number in place.numbers)

    def place(self, channel: str, value: Pieces, parent: "Layout") -> dict[int, bytes]:
        """Lay a value out, sharing what it can with the parent's. Returns the new items."""
        if not value.kept and len(value.pieces) == 1 and len(value.pieces[0]) <= INLINE_BYTES:
            self.places[channel] = Place(value.shape, value.pieces[0], [])
            return {}
        before = parent.places.get(channel) or Place(value.shape, None, [])
        pieces, numbers = value.pieces, before.numbers[: value.kept]
        if value.kept and before.inline:
            pieces = [before.inline, *pieces]
        elif len(numbers) < value.kept:
            raise LookupError(f"The parent checkpoint lacks the start of channel {channel!r}")
        self.digests.update((number, parent.digests[number]) for number in numbers)
        added = self._number(channel, pieces, numbers, parent.by_digest(before, value.kept))
        self.places[channel] = Place(value.shape, None, numbers)
        return added

    def by_digest(self, place: Place, start: int) -> dict[bytes, deque[int]]:
        # Equal elements keep a number each: sharing one would break the span at every repeat.
        found: dict[bytes, deque[int]] = defaultdict(deque)
        for number in place.numbers[start:]:
            found[self.digests[number]].append(number)
        return found

    def _number(
        self,
        channel: str,
        pieces: Iterable[bytes],
        numbers: list[int],
        stored: dict[bytes, deque[int]],
    ) -> dict[int, bytes]:
        added = {}
        for piece in pieces:
            digest = _digest(piece)
            if same := stored.get(digest):
                number = same.popleft()
            else:
                number = self._next_number(lane(channel))
                added[number] = piece
            numbers.append(number)
            self.digests[number] = digest
        return added

    def _next_number(self, lane: int) -> int:
        length = self.lane_lengths.get(lane, 0)
        self.lane_lengths[lane] = length + 1
        return (lane << LANE_BITS) + length


def lane(channel: str) -> int:
    """The range of item numbers that a channel uses.

    Two channels that happen to share a lane only break up each other's spans.
    """
    return crc32(channel.encode()) >> 2


def _digest(piece: bytes) -> bytes:
    return sha256(piece).digest()


def _spans(numbers: Iterable[int], origin: int = 0) -> list[list[int]]:
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][1] == number - origin:
            spans[-1][1] += 1
        else:
            spans.append([number - origin, number - origin + 1])
    return spans


def _numbers(spans: Iterable[Span], origin: int) -> list[int]:
    return [number for first, end in spans for number in range(origin + first, origin + end)]
