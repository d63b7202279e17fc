"""Remembering what the serializer made of LangChain's messages, in both directions.

Most of a turn's work would be to rebuild and serialize again the messages that it does not touch.
A message is remembered by its content and never as an object, so one that a node edits in place is
simply another message, and every read gets objects of its own.
"""

import sys
import time
from collections.abc import Callable, Hashable
from typing import Any

import ormsgpack
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

MOST_BYTES = 64 * 2**20

_CLASSES = frozenset((AIMessage, HumanMessage, SystemMessage, ToolMessage))
_ENTRY_BYTES = 1500
_KEPT_SECONDS, _KEPT_SECONDS_WHEN_FULL = 600, 30
# These make it refuse every type that would not come back as it is.
_ONLY_PLAIN = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)

Frozen = tuple[Any, str | None, bytes]
"""A message's class, its content if that is text, and its other fields."""


class Memo:
    """It takes no more once it is full, and is replaced as a whole, so it needs no lock."""

    def __init__(self) -> None:
        self._dumped: dict[Frozen, Any] = {}
        self._loaded: dict[Hashable, tuple[Frozen, frozenset[str]]] = {}
        self._room, self._made = MOST_BYTES, time.monotonic()

    @property
    def is_stale(self) -> bool:
        longest = _KEPT_SECONDS if self._room > 0 else _KEPT_SECONDS_WHEN_FULL
        return time.monotonic() - self._made > longest

    def dump(self, value: Any, serialize: Callable[[Any], Any]) -> Any:
        if (frozen := _frozen(value)) is None:
            return serialize(value)
        if (part := self._dumped.get(frozen)) is None:
            part = serialize(value)
            if self._admits(frozen):
                self._dumped[frozen] = part
        return part

    def load(self, part: Hashable) -> Any:
        """A new message for a part that `note` was told of, or else None."""
        if (found := self._loaded.get(part)) is None:
            return None
        (kind, text, packed), fields_set = found
        fields, extra = ormsgpack.unpackb(packed)
        if text is not None:
            fields["content"] = text
        message = kind.__new__(kind)
        message.__setstate__(  # As unpickling does. The fields were validated when first loaded.
            {
                "__dict__": fields,
                "__pydantic_extra__": extra,
                "__pydantic_fields_set__": set(fields_set),
                "__pydantic_private__": None,
            }
        )
        return message

    def note(self, part: Hashable, loaded: Any, serialize: Callable[[Any], Any]) -> None:
        if self._room <= 0 or (frozen := _frozen(loaded)) is None:
            return
        # If it differs, an allow list has left something out, or the class has changed since.
        dumped = self._dumped.get(frozen)
        if (dumped or serialize(loaded)) == part and (dumped or self._admits(frozen)):
            self._loaded[part] = frozen, frozenset(loaded.model_fields_set)
            self._dumped.pop(frozen, None)  # The key is replaced too, so the text is held once.
            self._dumped[frozen] = part

    def _admits(self, frozen: Frozen) -> bool:
        self._room -= 2 * (sys.getsizeof(frozen[1]) + len(frozen[2])) + _ENTRY_BYTES
        return self._room > 0


_memo = Memo()


def memo() -> Memo:
    global _memo
    if _memo.is_stale:
        _memo = Memo()
    return _memo


def _frozen(value: Any) -> Frozen | None:
    if type(value) not in _CLASSES or value.__pydantic_private__:
        return None
    fields = vars(value)
    if type(text := fields.get("content")) is str:
        fields = {**fields, "content": None}
    else:
        text = None
    try:
        return type(value), text, ormsgpack.packb([fields, value.model_extra], option=_ONLY_PLAIN)
    except ormsgpack.MsgpackEncodeError:
        return None
