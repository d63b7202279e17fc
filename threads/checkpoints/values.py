"""Values as trees of serialized pieces, cut so that other values are likely to share them."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from enum import IntEnum
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send

from agentserver.compat import DeltaSnapshot, TranscriptWrite
from threads.checkpoints import chunks, messages

BLOCK_LENGTH = 64
SHORT_TEXT = 32

_DEEPEST = 6
_FEW_KEYS = 16
_SMALL_ENTRY_BYTES = 128
_SMALL_BYTES = 256
_LARGE_BYTES = 8 * 1024
_HUGE_TEXT = 2**20
_PLAIN = (str, bytes, int, float, dict, list, tuple, type(None))

Part = bytes | tuple[Any, ...]
"""A serialized value, or a `Shape` followed by the parts that it joins."""


class Shape(IntEnum):
    """How parts make a value. The numbers are stored."""

    LIST = 1
    BLOCKS = 2
    """Lists, joined end to end."""
    SNAPSHOT = 3
    DICT = 4
    """Dicts, merged in order."""
    ENTRY = 5
    """A dict of one key and its value."""
    SEND = 6
    """A `Send` with no argument, and its argument."""
    CHUNKS = 7
    """Runs of bytes that are one serialized value together."""
    GROUP = 8
    """Only in storage: some consecutive parts of its parent."""


class Appended(NamedTuple):
    """A list that begins with elements of the parent checkpoint's."""

    kept: int
    elements: list[Part]


def dump(serde: SerializerProtocol, value: Any) -> bytes:
    kind, data = serde.dumps_typed(value)
    return b"%b\0%b" % (kind.encode(), data)


def load(serde: SerializerProtocol, dumped: bytes) -> Any:
    kind, _, data = dumped.partition(b"\0")
    return serde.loads_typed((kind.decode(), data))


def size(part: Part) -> int:
    return len(part) if isinstance(part, bytes) else sum(map(size, part[1:]))


def join(serde: SerializerProtocol, part: Part) -> Any:
    if isinstance(part, bytes):
        return load(serde, part)
    if part[0] == Shape.CHUNKS:
        kind, _, first = part[1].partition(b"\0")
        return serde.loads_typed((kind.decode(), b"".join((first, *part[2:]))))
    if part[0] == Shape.LIST:
        return _elements(serde, part[1:])
    inner = [join(serde, each) for each in part[1:]]
    match part[0]:
        case Shape.BLOCKS:
            return list(chain.from_iterable(inner))
        case Shape.SNAPSHOT:
            return DeltaSnapshot(inner[0])
        case Shape.DICT:
            return {key: value for entries in inner for key, value in entries.items()}
        case Shape.ENTRY:
            return {inner[0]: inner[1]}
        case Shape.SEND:
            inner[0].arg = inner[1]
            return inner[0]
    raise ValueError("The checkpoint was written by a newer version of the server")


def _elements(serde: SerializerProtocol, parts: Sequence[Part]) -> list[Any]:
    if not (memo := _memo_for(serde)):
        return [join(serde, part) for part in parts]
    elements, serialize = [], Splitter(serde, bytes).whole
    for part in parts:
        if (element := memo.load(part)) is None:
            memo.note(part, element := join(serde, part), serialize)
        elements.append(element)
    return elements


def _memo_for(serde: SerializerProtocol) -> messages.Memo | None:
    """A project's own serializer may make anything of a message, so it is always asked."""
    return messages.memo() if type(serde) is JsonPlusSerializer else None


class Splitter:
    """Serializes values into parts. A value is cut alike wherever it is, or it would not be shared.

    `held` swaps a piece for an equal one that is already in memory, so that the versions of a
    large value that wait to be stored take the room of one. `huge` keeps the last huge text.
    """

    def __init__(
        self,
        serde: SerializerProtocol,
        held: Callable[[bytes], bytes],
        huge: dict[int, tuple[str, Part]] | None = None,
    ) -> None:
        self._serde, self._held, self._huge = serde, held, {} if huge is None else huge

    def channel(self, value: Any) -> Part | Appended:
        if isinstance(value, TranscriptWrite):  # Read back as a list, which that channel accepts.
            return Appended(value.base, [self.whole(entry.value) for entry in value.entries])
        return self.split(value)

    def split(self, value: Any, depth: int = 0) -> Part:
        if depth >= _DEEPEST:
            return self.whole(value)
        if type(value) is list:
            return self._list(value, depth + 1)
        if type(value) is dict and all(type(key) is str for key in value):
            return self._dict(value, depth + 1)
        if isinstance(value, DeltaSnapshot):
            return Shape.SNAPSHOT, self.split(value.value, depth)
        if type(value) is Send and isinstance(argument := self.split(value.arg, depth + 1), tuple):
            (bare := copy(value)).arg = None
            return Shape.SEND, self.whole(bare), argument
        return self.whole(value)

    def _list(self, value: list[Any], depth: int) -> Part:
        if not all(map(_is_tiny, value)):
            memo, whole = _memo_for(self._serde), self.whole
            element = partial(memo.dump, serialize=whole) if memo else whole
            return Shape.LIST, *(
                self.split(each, depth) if type(each) is Send else element(each) for each in value
            )
        if len(value) <= BLOCK_LENGTH:
            return self.whole(value)
        return Shape.BLOCKS, *map(self.whole, _blocks(iter(value)))

    def _dict(self, value: dict[str, Any], depth: int) -> Part:
        is_record = len(value) <= _FEW_KEYS
        if not (_holds_objects(value) or (is_record and any(map(_is_huge_text, value.values())))):
            sample = dump(self._serde, dict(islice(value.items(), _FEW_KEYS)))
            if is_record and len(sample) <= _SMALL_BYTES:
                return sample
            if len(value) > BLOCK_LENGTH and len(sample) <= _FEW_KEYS * _SMALL_ENTRY_BYTES:
                return Shape.DICT, *(
                    self.whole(dict(each)) for each in _blocks(iter(value.items()))
                )
        return Shape.DICT, *(self._entry(*entry, is_record, depth) for entry in value.items())

    def _entry(self, key: str, value: Any, in_record: bool, depth: int) -> Part:
        if not (_holds_objects(value) or _is_huge_text(value)):
            piece = dump(self._serde, {key: value})
            # A short list in a record may be a channel's, as in a subgraph's input.
            most = _SMALL_BYTES if in_record and type(value) is list else _LARGE_BYTES
            if len(piece) <= most or type(value) not in (list, dict):
                return self._cut(piece)
        return Shape.ENTRY, self.whole(key), self.split(value, depth)

    def whole(self, value: Any) -> Part:
        if not _is_huge_text(value):
            return self._cut(dump(self._serde, value))
        # An input is stored three times in a row, while the event loop serves nothing else.
        if (last := self._huge.get(id(value))) is None:
            self._huge.clear()
            last = self._huge[id(value)] = value, self._cut(dump(self._serde, value))
        return last[1]

    def _cut(self, piece: bytes) -> Part:
        if len(piece) <= chunks.LONGEST_UNCUT:
            return self._held(piece)
        return Shape.CHUNKS, *map(self._held, chunks.cut(piece))


def _blocks(elements: Iterator[Any]) -> Iterator[list[Any]]:
    return iter(lambda: list(islice(elements, BLOCK_LENGTH)), [])


def _holds_objects(value: Any, depth: int = 2) -> bool:
    """Whether this is a list such as one of messages, or a record around one.

    It is worth splitting whatever its size, which would be slow to measure.
    """
    if type(value) is list:
        return bool(value) and not isinstance(value[0], _PLAIN)
    is_record = depth and type(value) is dict and len(value) <= _FEW_KEYS
    return bool(is_record) and any(_holds_objects(each, depth - 1) for each in value.values())


def _is_huge_text(value: Any) -> bool:
    return type(value) is str and len(value) > _HUGE_TEXT


def _is_tiny(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= SHORT_TEXT
    return value is None or isinstance(value, int | float)
