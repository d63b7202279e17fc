"""Cutting a large event into pieces, so that two events with the same content share them.

The content decides where a piece ends, and not its position. So after something is inserted or
removed, the cuts soon fall where they fell before. A rolling hash would do the same, but not at
the speed of `bytes.translate` and `bytes.split`.
"""

import hashlib
import zlib
from collections.abc import Iterator
from typing import NamedTuple

DIGEST_BYTES = 16

_LEAST_BYTES = 2 * 1024
_MOST_BYTES = 16 * 1024
_BATCH_BYTES = 2**20
_OPENING_BYTES = 512
_LOW_BITS = bytes(byte % 16 for byte in range(256))
# The first occurs every few kB in prose, hex and base64. The others are for text without it.
_MARKS = (b"\3\0\7", b"\0\7", b"\0", b"\2", b"\3")
# Given more, a hash lets go of the GIL, and a busy process takes 5 ms to give it back each time.
_HASHED_AT_ONCE = 2047

Cuts = dict[int, tuple[int, bytes]]
"""The length and digest of each piece of an event, by the hash of its first bytes."""


class Piece(NamedTuple):
    digest: bytes
    content: memoryview


class Cutter:
    """Cuts one event. It first tries the cuts of an earlier one, which only need checking."""

    def __init__(self, earlier: Cuts) -> None:
        self._earlier, self.cuts = earlier, Cuts()

    def batches(self, data: bytes) -> Iterator[list[Piece]]:
        """The pieces of `data` in order, about a megabyte at a time."""
        at = 0
        while at < len(data):
            batch, end = [], min(len(data), at + _BATCH_BYTES)
            while at < end:
                batch.append(self._piece(data, at))
                at += len(batch[-1].content)
            yield batch

    def _piece(self, data: bytes, start: int) -> Piece:
        rest = memoryview(data)[start:]
        if len(rest) <= _MOST_BYTES:
            return Piece(_digest(rest), rest)
        opening = hash(data[start : start + _OPENING_BYTES])
        length, digest = self._earlier.get(opening, (0, b""))
        if not length or digest != _digest(rest[:length]):
            length = _LEAST_BYTES + _place_of_cut(data[start + _LEAST_BYTES : start + _MOST_BYTES])
            digest = _digest(rest[:length])
        self.cuts[opening] = length, digest
        return Piece(digest, rest[:length])


def _place_of_cut(allowed: bytes) -> int:
    """The mark whose next bytes rank highest. Ranges that overlap tend to agree on it."""
    low_bits = allowed.translate(_LOW_BITS)
    for mark in _MARKS:
        if following := low_bits.split(mark)[1:]:
            return low_bits.rfind(mark + _highest(following))
    return len(allowed)


def _highest(stretches: list[bytes]) -> bytes:
    longest = max(stretches, key=len)
    return longest if len(longest) > _HASHED_AT_ONCE else max(stretches, key=zlib.crc32)


def _digest(content: memoryview) -> bytes:
    hashed = hashlib.sha256()
    for at in range(0, len(content), _HASHED_AT_ONCE):
        hashed.update(content[at : at + _HASHED_AT_ONCE])
    return hashed.digest()[:DIGEST_BYTES]
