"""Values as they cross the socket to Node. `src/values.mts` is the other side.

Messages, sends and commands arrive as Python's own, so they are stored and shown as those of a
Python graph are.
"""

import base64
import json
import secrets
from collections.abc import Mapping, Set
from typing import Any

import orjson
from langchain_core import messages
from langgraph.types import Command, Send

from agentserver import compat, encoding
from agentserver.encoding import Json

TAG = f"${secrets.token_hex(6)}"
"""The key that marks an object as more than data. Since it is random, nothing needs escaping."""

_OPTIONS = orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS
_MESSAGES: dict[str, type[messages.BaseMessage]] = {
    "human": messages.HumanMessage,
    "ai": messages.AIMessage,
    "AIMessageChunk": messages.AIMessageChunk,
    "system": messages.SystemMessage,
    "tool": messages.ToolMessage,
    "function": messages.FunctionMessage,
    "remove": messages.RemoveMessage,
}
_NO_TOKENS = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}


def encode(frame: Any) -> bytes:
    try:
        return orjson.dumps(frame, _for_node, _OPTIONS)
    except orjson.JSONEncodeError:  # It refuses lone surrogates and huge integers.
        return json.dumps(frame, default=_for_node).encode()


class Decoder:
    """Decodes the frames of one call, in which a value that came before is only a number."""

    def __init__(self) -> None:
        self._remembered: dict[int, Any] = {}
        self._json = json.JSONDecoder(object_hook=self._object)

    def decode(self, line: bytes) -> Any:
        return self._json.decode(line.decode())

    def close(self) -> None:
        """Free the values now. The hook makes a cycle, which would keep them for long."""
        self._remembered.clear()

    def _object(self, given: Json) -> Any:
        if TAG not in given:
            return given
        match given[TAG]:
            case "again":
                return self._remembered[given["number"]]
            case "token":
                return _with_content(given["like"], given["content"])
            case "first":
                return self._remembered.setdefault(given["number"], given["value"])
            case "message":
                return message(given["type"], given["fields"])
            case "send":
                return Send(given["node"], given.get("args"))
            case "command":
                names = "graph", "update", "resume", "goto"
                return Command(**{name: given[name] for name in names if name in given})
            case "snapshot":
                return compat.DeltaSnapshot(given.get("value"))
        return base64.b64decode(given["base64"])


def _with_content(like: Any, content: Any) -> Any:
    """A copy that is made as unpickling does, since this is on the path of every token."""
    chunk = object.__new__(type(like))
    chunk.__setstate__({**like.__getstate__(), "__dict__": {**vars(like), "content": content}})
    return chunk


def message(type_: str, fields: Json) -> messages.BaseMessage:
    """A message of LangChain.js, from its type and fields."""
    kind = _MESSAGES.get(type_, messages.ChatMessage)
    fields = {name: value for name, value in fields.items() if value is not None}
    if kind is messages.RemoveMessage:
        return messages.RemoveMessage(fields.get("id", ""))
    if kind is messages.ChatMessage:
        fields.setdefault("role", type_)
    if isinstance(usage := fields.get("usage_metadata"), dict):
        fields["usage_metadata"] = {**_NO_TOKENS, **usage}
    if pieces := fields.get("tool_call_chunks"):
        names = "name", "args", "id", "index"
        fields["tool_call_chunks"] = [{name: each.get(name) for name in names} for each in pieces]
    if kind is messages.ToolMessage and not fields.get("metadata"):
        fields.pop("metadata", None)  # Python's has no such field, so only a filled one is kept.
    try:
        return kind(**fields)
    except (TypeError, ValueError, KeyError):  # JavaScript checks less, and nothing may be lost.
        return kind.model_construct(**fields)


def _for_node(value: Any) -> Any:
    match value:
        case messages.BaseMessage():
            given = {**vars(value), **(value.model_extra or {})}
            fields = {k: v for k, v in given.items() if v is not None and k != "type"}
            return {TAG: "message", "type": value.type, "fields": fields}
        case Send():
            return {TAG: "send", "node": value.node, "args": value.arg}
        case Command():
            fields = {name: getattr(value, name) for name in ("graph", "update", "resume", "goto")}
            return {TAG: "command", "fields": {k: v for k, v in fields.items() if v is not None}}
        case bytes():
            return {TAG: "bytes", "base64": base64.b64encode(value).decode()}
        case compat.DeltaSnapshot():
            return {TAG: "snapshot", "value": value.value}
        case Mapping():
            return dict(value)
        case Set():
            return list(value)
    return encoding.plain(value)
