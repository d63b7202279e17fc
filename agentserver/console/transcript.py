"""A state as people read it: its messages, and what a step changed."""

from dataclasses import dataclass, field
from typing import Any

from agentserver.console import display
from agentserver.encoding import Json

MOST_MESSAGES = 100
_MOST_PARTS = 50
_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant", "developer": "system"}


@dataclass
class Message:
    role: str
    text: str
    name: str = ""
    failed: bool = False
    calls: list[Json] = field(default_factory=list)


@dataclass
class Transcript:
    messages: list[Message]
    earlier: int
    """How many messages come before these."""
    other_values: Any


@dataclass
class Change:
    """What one step did to one key of the state."""

    key: str
    verb: str
    value: Any = None
    messages: list[Message] = field(default_factory=list)


def from_values(values: Any, before: int | None = None) -> Transcript:
    """Split a state's plain JSON values into its latest messages and the rest.

    `before` is the number of the first message to leave out.
    """
    if not (isinstance(values, dict) and isinstance(values.get("messages"), list)):
        return Transcript([], 0, values)
    wanted = values["messages"][:before]
    earlier = max(len(wanted) - MOST_MESSAGES, 0)
    others = {key: value for key, value in values.items() if key != "messages"}
    return Transcript([_message(each) for each in wanted[earlier:]], earlier, others)


def changes(old: Any, new: Any) -> list[Change]:
    """What differs between two states, key by key."""
    old, new = (each if isinstance(each, dict) else {"state": each} for each in (old, new))
    changed = [key for key in new if new[key] != old.get(key, [])]
    found = [_change(key, old.get(key, []), new[key]) for key in changed[:_MOST_PARTS]]
    return found + [Change(key, "removed") for key in old if key not in new][:_MOST_PARTS]


def _change(key: str, old: Any, new: Any) -> Change:
    if not (isinstance(old, list) and isinstance(new, list)):
        return Change(key, "set to", new)
    kept = 0
    while kept < min(len(old), len(new)) and old[kept] == new[kept]:
        kept += 1
    added = new[kept:]
    verb = f"{len(added)} added"
    if kept < len(old):
        verb = f"last {len(old) - kept} replaced by {len(added)}"
    if key == "messages":
        return Change(key, verb, messages=[_message(each) for each in added[-_MOST_PARTS:]])
    return Change(key, verb, added)


def _message(message: Any) -> Message:
    if not (isinstance(message, dict) and "content" in message):
        return Message("other", _text(message))
    kind, calls = str(message.get("role") or message.get("type")), message.get("tool_calls")
    role = _ROLES.get(kind, kind)
    return Message(
        role if role in ("user", "assistant", "system", "tool") else "other",
        _text(message["content"]),
        str(message.get("name") or ""),
        message.get("status") == "error",
        [_call(call) for call in calls[:_MOST_PARTS]] if isinstance(calls, list) else [],
    )


def _call(call: Any) -> Json:
    match call:
        case {"name": name, "args": args} | {"function": {"name": name, "arguments": args}}:
            return {"name": name, "args": args}
    return {"name": "?", "args": call}


def _text(content: Any) -> str:
    match content:
        case None:
            return ""
        case str():
            return content
        case list():
            return "\n".join(filter(None, map(_text, content)))
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "tool_use" | "tool_call"}:
            return ""  # It is among the message's calls too.
        case {"type": "image" | "image_url" | "audio" | "video" | "file" as kind}:
            return f"[{kind}]"
    return display.as_json(content, None)
