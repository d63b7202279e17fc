"""Cutting long bytes at places that their content decides, so that an edit moves few cuts."""

from collections.abc import Iterator

LONGEST_UNCUT = 12 * 1024

_SHORTEST, _SHORTEST_OF_HUGE, _HUGE = 4 * 1024, 32 * 1024, 4 * 2**20
_WINDOW = 4 * 1024
_LOW_BITS = bytes(byte & 3 for byte in range(256))
_CUT_AT = b"\1\3\0\2\3"  # About once in 1,024 bytes.


def cut(data: bytes) -> Iterator[bytes]:
    shortest, start = _SHORTEST if len(data) < _HUGE else _SHORTEST_OF_HUGE, 0
    while start < len(data):
        least = start + shortest
        found = data[least : least + _WINDOW].translate(_LOW_BITS).find(_CUT_AT)
        end = least + (_WINDOW if found < 0 else found)
        yield data[start:end]
        start = end
