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
_LOW_BITS = bytes(byte % 16 for byte in range(256))
# The first occurs every few kB in prose, hex and base64. The others are for text without it.
_MARKS = (b"\3\0\7", b"\0\7", b"\0", b"\2", b"\3")
# Given more, a hash lets go of the GIL, and a busy process takes 5 ms to give it back each time.
_HASHED_AT_ONCE = 2047


class Piece(NamedTuple):
    digest: bytes
    content: memoryview


def batches(data: bytes) -> Iterator[list[Piece]]:
    """The pieces of `data` in order, about a megabyte at a time."""
    start = 0
    while start < len(data):
        part = data[start : start + _BATCH_BYTES + _MOST_BYTES]
        view, low_bits, at, batch = memoryview(part), part.translate(_LOW_BITS), 0, []
        while at < min(len(part), _BATCH_BYTES):
            content = view[at : _end_of_piece(low_bits, at)]
            batch.append(Piece(_digest(content), content))
            at += len(content)
        yield batch
        start += at


def _end_of_piece(low_bits: bytes, start: int) -> int:
    """Cut at the mark whose next bytes rank highest. Ranges that overlap tend to agree on it."""
    least, most = start + _LEAST_BYTES, start + _MOST_BYTES
    if most < len(low_bits):
        allowed = low_bits[least:most]
        for mark in _MARKS:
            if following := allowed.split(mark)[1:]:
                return least + allowed.rfind(mark + _highest(following))
    return most


def _highest(stretches: list[bytes]) -> bytes:
    longest = max(stretches, key=len)
    return longest if len(longest) > _HASHED_AT_ONCE else max(stretches, key=zlib.crc32)


def _digest(content: memoryview) -> bytes:
    hashed = hashlib.sha256()
    for at in range(0, len(content), _HASHED_AT_ONCE):
        hashed.update(content[at : at + _HASHED_AT_ONCE])
    return hashed.digest()[:DIGEST_BYTES]
