"""The bytes in a row: how they name shared items, and how they are compressed and sealed."""

import zlib
from collections.abc import Sequence
from typing import Any

import ormsgpack

from agentserver import compat
from agentserver.db import encryption
from threads.checkpoints.values import Shape

Node = int | bytes | tuple[Any, ...]
"""A part as it is stored: any part of it, or the whole, may be the number of a shared item."""

_PLAIN, _DEFLATED = b"\0", b"\1"
# PostgreSQL compresses longer rows itself, and shorter ones would gain nothing.
_DEFLATED_SIZES = range(64, 2000)
_RAW_4_KB_WINDOW = -12
# What most rows repeat. Stored rows need these very bytes, so another list needs another marker.
_COMMON = (
    b"\xacusage_metadata\xacinput_tokens\xadoutput_tokens\xactotal_tokens\xadfinish_reason"
    b"\xaamodel_name\xa4args\xa9tool_call\xactool_call_id\xa8artifact\xc0\xa6status\xa7success"
    b"\xa1v\x04\xa2ts\xd9 +00:00\xa2id\xd9$\xb0channel_versions\xa9__start__\xb30000000001."
    b"\xa8messages\xb30000000002."
    + compat.PACKED_CHANNEL_NAMES
    + b"\xadversions_seen\xa9__input__\x80\xa9__start__\x81\xa9__start__\xb0updated_channels"
    b"\xc4\x05null\x00msgpack\x00\x82\xa4role\xa4user\xa7content"
    b"\x05\x94\xbdlangchain_core.messages.human\xacHumanMessage\x86\xa7content\xa4type\xa5human"
    b"\x05\x94\xbalangchain_core.messages.ai\xa9AIMessage\x89\xa7content"
    b"\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa2ai\xa4name\xc0\xa2id\xd9$"
    b"\xaatool_calls\x90\xb2invalid_tool_calls\x90\xaeusage_metadata\xc0\xb3model_validate_json"
)


class Refs:
    """The items that one row refers to.

    Their numbers go in a column that SQL can follow, and the row's bytes give places in it.
    """

    def __init__(self) -> None:
        self._places: dict[int, int] = {}

    @property
    def numbers(self) -> list[int]:
        return list(self._places)

    def packed(self, node: Node) -> Any:
        if isinstance(node, tuple):
            return [int(node[0]), *map(self.packed, node[1:])]
        return self._places.setdefault(node, len(self._places)) if isinstance(node, int) else node


def unpacked(packed: Any, numbers: Sequence[int]) -> Node:
    if isinstance(packed, list):
        return Shape(packed[0]), *(unpacked(each, numbers) for each in packed[1:])
    return numbers[packed] if isinstance(packed, int) else packed


def encode(document: Any) -> bytes:
    return wrap(ormsgpack.packb(document, option=ormsgpack.OPT_NON_STR_KEYS))


def decode(stored: bytes) -> Any:
    return ormsgpack.unpackb(unwrap(stored), option=ormsgpack.OPT_NON_STR_KEYS)


def wrap(data: bytes) -> bytes:
    # The length of compressed text would tell something about it.
    if len(data) not in _DEFLATED_SIZES or encryption.enabled():
        return encryption.seal(_PLAIN + data)
    deflater = zlib.compressobj(wbits=_RAW_4_KB_WINDOW, memLevel=4, zdict=_COMMON)
    return _DEFLATED + deflater.compress(data) + deflater.flush()


def unwrap(stored: bytes) -> bytes:
    data = encryption.unseal(stored)
    if data.startswith(_DEFLATED):
        return zlib.decompressobj(_RAW_4_KB_WINDOW, _COMMON).decompress(data[1:])
    if not data.startswith(_PLAIN):
        raise ValueError("The checkpoint was written by a newer version of the server")
    return data[1:]
