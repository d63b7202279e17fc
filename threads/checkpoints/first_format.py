"""Reading checkpoints as version 0.1.0 wrote them. Nothing writes this format any more.

Such a checkpoint names rows of `Item`, which belong to its namespace. Each channel numbered its
items in a lane of its own.
"""

from collections.abc import Mapping, Sequence
from typing import Any
from zlib import crc32

import ormsgpack

from agentserver.db.encryption import unseal
from threads.checkpoints.values import Part, Shape

LANE_BITS = 32
_WHOLE = 0
_FIRST_MAP_BYTE = 0x80  # Of MessagePack. Later formats begin with a lower marker.


def lane(channel: str) -> int:
    return crc32(channel.encode()) >> 2


def places(body: bytes) -> tuple[dict[str, Any], dict[str, Any]]:
    """The checkpoint without its values, and each channel's shape, inline piece and spans."""
    header, found, _ = ormsgpack.unpackb(unseal(body), option=ormsgpack.OPT_NON_STR_KEYS)
    return header, found


def parts(body: bytes, items: Mapping[int, bytes]) -> tuple[dict[str, Any], dict[str, Part]]:
    header, found = places(body)
    held = {}
    for channel, (shape, inline, spans) in found.items():
        origin = lane(channel) << LANE_BITS
        pieces = [items[origin + at] for first, end in spans for at in range(first, end)]
        held[channel] = _part(shape, [inline] if inline else pieces)
    return header, held


def is_inheritance(stored: bytes) -> bool:
    return unseal(stored)[0] >= _FIRST_MAP_BYTE


def inheritance(stored: bytes) -> dict[str, tuple[Part | None, list[Any]]]:
    found = ormsgpack.unpackb(unseal(stored))
    return {channel: (seed and _part(*seed), writes) for channel, (seed, writes) in found.items()}


def _part(shape: int, pieces: Sequence[bytes]) -> Part:
    if shape == _WHOLE:
        return pieces[0]
    if shape == Shape.SNAPSHOT:
        return Shape.SNAPSHOT, (Shape.LIST, *pieces)
    return Shape(shape), *pieces
