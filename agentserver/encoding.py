"""The one JSON codec: requests, responses, streams, stored documents and webhooks.

PostgreSQL cannot hold NUL or a lone surrogate, so both become U+FFFD everywhere.
NaN and the infinities become null.
"""

import base64
import dataclasses
import re
from collections import UserList, deque
from collections.abc import Mapping, Set, ValuesView
from datetime import timedelta
from decimal import Decimal
from typing import Any

import orjson
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.types import Interrupt, Send
from pydantic import BaseModel

from agentserver import compat

Json = dict[str, Any]

_OPTIONS = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_DATACLASS
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_DEEPEST = 200
_MESSAGES = frozenset((AIMessage, AIMessageChunk, HumanMessage, SystemMessage, ToolMessage))


def dumps(value: Any) -> bytes:
    """Encode any value as JSON. What has no JSON form becomes text or null, never an error."""
    try:
        encoded = orjson.dumps(value, _simplified, _OPTIONS)
    except orjson.JSONEncodeError:
        encoded = orjson.dumps(_repaired(value, ()), None, _OPTIONS)
    return _without_nul(encoded)


def loads(encoded: bytes) -> Any:
    return orjson.loads(_without_nul(encoded))


def plain(value: Any) -> Any:
    """The value as a client would receive it."""
    return orjson.loads(dumps(value))


def storable(text: str) -> str:
    """Replace the characters that PostgreSQL cannot store."""
    return _UNSTORABLE.sub("\ufffd", text)


def error_json(error: BaseException) -> Json:
    """An exception's type and message, as clients receive them."""
    # When the server refuses a graph's call, the SDK may give the reason only in a note.
    reasons = [note for note in getattr(error, "__notes__", ()) if note.startswith('{"detail":')]
    return {"error": type(error).__name__, "message": storable("\n".join([str(error), *reasons]))}


def _without_nul(encoded: bytes) -> bytes:
    # The search for one byte is many times faster, and tells where the other can begin.
    if (start := encoded.find(b"\\")) < 0 or encoded.find(b"\\u0000", start) < 0:
        return encoded
    pieces = encoded.split(b"\\\\")  # An escaped backslash starts no escape.
    return b"\\\\".join(piece.replace(b"\\u0000", b"\\ufffd") for piece in pieces)


def _simplified(value: Any) -> Any:
    """Convert one value that orjson does not know into something that it may."""
    if type(value) in _MESSAGES:  # As `model_dump` gives them, in a tenth of its time.
        return {**vars(value), **extra} if (extra := value.__pydantic_extra__) else vars(value)
    match value:
        case BaseModel():
            return value.model_dump(warnings=False, serialize_as_any=True)
        case Interrupt():
            shown, schema = {"value": value.value, "id": value.id}, compat.response_schema(value)
            return {**shown, "response_schema": schema} if schema else shown
        case Send():
            return {"node": value.node, "input": value.arg}
        case type():
            return value.__name__
        case Mapping():
            return dict(value)
        case tuple() if hasattr(value, "_asdict"):
            return value._asdict()
        case tuple() | Set() | deque() | UserList() | ValuesView():
            return list(value)
        case bytes() | bytearray() | memoryview():
            return base64.b64encode(value).decode()
        case Decimal() if not value.is_finite():
            return None
        case Decimal():
            return orjson.Fragment(str(value)) if abs(value.adjusted()) < 300 else str(value)
        case float():
            return float(value)
        case timedelta():
            return value.total_seconds()
        case BaseException():
            return error_json(value)
        case re.Pattern():
            return value.pattern
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for method in ("model_dump", "dict", "tolist"):  # Look-alikes, pydantic 1 and NumPy.
        if callable(getattr(value, method, None)):
            return getattr(value, method)()
    return str(value)


def _repaired(value: Any, parents: tuple[int, ...]) -> Any:
    """The slow way, for what orjson refuses: surrogates, huge integers, odd keys, cycles."""
    if id(value) in parents or len(parents) > _DEEPEST:
        return None
    parents = (*parents, id(value))
    match value:
        case str():
            return storable(value)
        case int() if not -(2**63) <= value < 2**64:
            return str(Decimal(value))  # As a number, most parsers would round it or refuse it.
        case dict():
            return {_key(key): _repaired(item, parents) for key, item in value.items()}
        case list():
            return [_repaired(item, parents) for item in value]
    try:
        return orjson.Fragment(orjson.dumps(value, None, _OPTIONS))
    except orjson.JSONEncodeError:
        pass
    try:
        return _repaired(_simplified(value), parents)
    except Exception:
        return None  # A user's own dump method failed; the rest of the state is still wanted.


def _key(key: Any) -> str:
    simple = plain(key)
    return simple if isinstance(simple, str) else dumps(key).decode()
