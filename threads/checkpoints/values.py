"""Channel values as bytes, cut into pieces that the next version is likely to share."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import chain
from typing import Any, NamedTuple

from langgraph.checkpoint.serde.base import SerializerProtocol

from agentserver.compat import DeltaSnapshot, TranscriptWrite

BLOCK_LENGTH = 64
SHORT_TEXT = 32


class Shape(IntEnum):
    """How pieces make a value. The numbers are stored."""

    WHOLE = 0
    LIST = 1
    BLOCKS = 2
    SNAPSHOT = 3


class Pieces(NamedTuple):
    shape: int
    pieces: Sequence[bytes]
    kept: int = 0
    """How many of the parent checkpoint's pieces come before these."""


def dump(serde: SerializerProtocol, value: Any) -> bytes:
    kind, data = serde.dumps_typed(value)
    return b"%b\0%b" % (kind.encode(), data)


def load(serde: SerializerProtocol, dumped: bytes) -> Any:
    kind, _, data = dumped.partition(b"\0")
    return serde.loads_typed((kind.decode(), data))


def split(serde: SerializerProtocol, value: Any) -> Pieces:
    if isinstance(value, TranscriptWrite):  # Read back as a list, which that channel accepts.
        return Pieces(Shape.LIST, [dump(serde, entry.value) for entry in value.entries], value.base)
    shape, parts = _parts(value)
    return Pieces(shape, [dump(serde, part) for part in parts])


def join(serde: SerializerProtocol, shape: int, pieces: Sequence[bytes]) -> Any:
    parts = [load(serde, piece) for piece in pieces]
    match shape:
        case Shape.WHOLE:
            return parts[0]
        case Shape.BLOCKS:
            return list(chain.from_iterable(parts))
        case Shape.SNAPSHOT:
            return DeltaSnapshot(parts)
    return parts


def _parts(value: Any) -> tuple[Shape, list[Any]]:
    if isinstance(value, DeltaSnapshot) and _is_worth_a_row_each(value.value):
        return Shape.SNAPSHOT, value.value
    if _is_worth_a_row_each(value):
        return Shape.LIST, value
    if type(value) is list:
        starts = range(0, len(value), BLOCK_LENGTH)
        return Shape.BLOCKS, [value[start : start + BLOCK_LENGTH] for start in starts]
    return Shape.WHOLE, [value]


def _is_worth_a_row_each(value: Any) -> bool:
    return type(value) is list and not all(map(_is_tiny, value))


def _is_tiny(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= SHORT_TEXT
    return value is None or isinstance(value, int | float)
