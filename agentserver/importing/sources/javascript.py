"""Checkpoints that LangGraph.js wrote into the same tables, as our Node process stores them."""

from typing import Any

import orjson
from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME, TASKS
from langgraph.types import Send

from agentserver import compat
from agentserver.graphs.node import shapes
from agentserver.importing.sources.base import Saved, Write
from agentserver.importing.sources.codec import Codec, JsonText
from agentserver.node import values

_MESSAGE_TYPES = {
    "Human": "human",
    "AI": "ai",
    "System": "system",
    "Tool": "tool",
    "Function": "function",
    "Chat": "chat",
    "Remove": "remove",
}
_UNDEFINED = {"lc": 2, "type": "undefined"}


def wrote(checkpoint: Any) -> bool:
    """Only JavaScript's stock savers count versions in plain numbers."""
    return any(isinstance(each, int | float) for each in checkpoint["channel_versions"].values())


def settle(saved: Saved, codec: Codec) -> Saved:
    """Read the values that are JSON, in the way of the language that wrote them."""
    saved.is_javascript = wrote(saved.checkpoint)

    def read(value: Any) -> Any:
        if not saved.is_javascript:
            return codec.python_json(value) if isinstance(value, JsonText) else value
        parsed = orjson.loads(value.content) if isinstance(value, JsonText) else value
        return codec.loads_typed(codec.dumps_typed(_revived(parsed)))

    held = saved.checkpoint["channel_values"]
    held.update({name: read(value) for name, value in held.items()})
    saved.writes = [write._replace(value=read(write.value)) for write in saved.writes]
    if saved.is_javascript:
        _adapt(saved)
    return saved


def _adapt(saved: Saved) -> None:
    checkpoint, held = saved.checkpoint, saved.checkpoint["channel_values"]
    checkpoint.pop("pending_sends", None)  # Node finds them in the parent's writes.
    for versions in (checkpoint["channel_versions"], *checkpoint["versions_seen"].values()):
        numbered = {k: _version(n) for k, n in versions.items() if isinstance(n, int | float)}
        versions.clear()
        versions.update(numbered)
    for name in held.keys() - checkpoint["channel_versions"].keys():
        del held[name]  # A default, which no step has written.
    for name, value in held.items():
        if compat.is_join_channel(name) and all(isinstance(each, str) for each in value):
            held[name] = set(value)
    if sends := held.get(TASKS):
        held[TASKS] = list(map(_send, sends[1] if isinstance(sends[0], list) else sends))
    saved.writes = [
        _write(write) for write in saved.writes if "-" in write.task_id or write.channel != RESUME
    ]


def _version(number: float) -> str:
    """A version as text that sorts among our own. Its fraction tells forks apart."""
    count, _, fraction = str(number).partition(".")
    return f"{count:0>10}.{fraction or 0}"


def _write(write: Write) -> Write:
    number = WRITES_IDX_MAP.get(write.channel, write.number)
    if write.channel == INTERRUPT:
        return write._replace(number=number, value=shapes.interrupts(write.value))
    value = _send(write.value) if write.channel == TASKS else write.value
    return write._replace(number=number, value=value)


def _send(given: Any) -> Send:
    argument, timeout = given.get("args"), given.get("timeout")
    timed = {"lc": 2, "type": "timed", "args": argument, "timeout": timeout}
    return Send(given["node"], timed if timeout else argument)


def _revived(value: Any) -> Any:
    """Make messages, bytes and snapshots Python's own. Node itself rebuilds all other objects."""
    if isinstance(value, list):
        return list(map(_revived, value))
    if not isinstance(value, dict):
        return value
    if value == _UNDEFINED:
        return None
    fields = {name: _revived(each) for name, each in value.items() if each != _UNDEFINED}
    match fields:
        case {"lc": 1, "type": "constructor", "id": [*_, "messages", str(name)], "kwargs": given}:
            if kind := _MESSAGE_TYPES.get(name.partition("Message")[0]):
                known = {k: v for k, v in given.items() if k not in ("type", "tool_call_chunks")}
                return values.message(kind, known)
        case {"lc": 2, "type": "constructor", "id": ["Uint8Array"], "args": [numbers]}:
            return bytes(numbers)
        case {"lc": 2, "type": "delta_snapshot"}:
            return compat.DeltaSnapshot(fields.get("value"))
    return fields
