"""A state as people read it: its messages, and what a step changed."""

from dataclasses import dataclass, field
from typing import Any

from agentserver.console import blocks
from agentserver.encoding import Json

MOST_MESSAGES = 100
_MOST_PARTS = 50
_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant", "developer": "system"}


@dataclass
class Message:
    source: Any
    role: str
    parts: list[blocks.Block]
    name: str = ""
    failed: bool = False
    calls: list[Json] = field(default_factory=list)
    is_match: bool = False

    @property
    def text(self) -> str:
        return self.said("text")

    @property
    def is_stopped(self) -> bool:
        """Whether it is what a cancelled run had said so far."""
        match self.source:
            case {"response_metadata": {"stopped": True}}:
                return True
        return False

    @property
    def searchable(self) -> list[Any]:
        """All that it says, as JSON values, without the content of its media."""
        parts = [
            each.name if isinstance(each, blocks.Media) else _held(each) for each in self.parts
        ]
        return [*parts, *self.calls]

    def said(self, kind: str) -> str:
        """Its text, or its thinking."""
        texts = (each for each in self.parts if isinstance(each, blocks.Text))
        return "\n".join(each.text for each in texts if each.kind == kind)


@dataclass
class Transcript:
    messages: list[Message]
    earlier: int
    """How many messages come before these."""
    later: int
    other_values: Any

    @property
    def has_other_values(self) -> bool:
        """True of a state that is just `0` or `false` as well."""
        return self.other_values not in (None, {})

    @property
    def next_before(self) -> int:
        """The `before` of the page that follows this one."""
        return self.earlier + len(self.messages) + MOST_MESSAGES


@dataclass
class Change:
    """What one step did to one key of the state."""

    key: str
    verb: str
    value: Any = None
    messages: list[Message] = field(default_factory=list)
    """The last of those in `value`, if it is a list of messages."""


def from_values(values: Any, before: int | None = None) -> Transcript:
    """Split a state's plain JSON values into its latest messages and the rest.

    `before` is the number of the first message to leave out.
    """
    messages, others = split(values)
    wanted = messages[:before]
    earlier, later = max(len(wanted) - MOST_MESSAGES, 0), len(messages) - len(wanted)
    return Transcript([message(each) for each in wanted[earlier:]], earlier, later, others)


def split(values: Any) -> tuple[list[Any], Any]:
    """A state's list of messages, which it may lack, and its other values."""
    if not (isinstance(values, dict) and isinstance(values.get("messages"), list)):
        return [], values
    return values["messages"], {key: value for key, value in values.items() if key != "messages"}


def changes(old: Any, new: Any) -> list[Change]:
    """What differs between two states, key by key."""
    old, new = (each if isinstance(each, dict) else {"state": each} for each in (old, new))
    changed = [key for key in new if new[key] != old.get(key, [])]
    found = [_change(key, old.get(key, []), new[key]) for key in changed[:_MOST_PARTS]]
    if rest := {key: new[key] for key in changed[_MOST_PARTS:]}:
        found.append(Change(f"{len(rest)} more keys", "set to", rest))
    if removed := [key for key in old if key not in new]:
        found.append(Change(", ".join(removed), "removed"))
    return found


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
        return Change(key, verb, added, [message(each) for each in added[-_MOST_PARTS:]])
    return Change(key, verb, added)


def message(given: Any) -> Message:
    """Read one item of a state's messages, whatever its shape."""
    if not (isinstance(given, dict) and "content" in given):
        return Message(given, "other", list(blocks.of_message({"content": given})))
    kind, calls = str(given.get("role") or given.get("type")), given.get("tool_calls")
    role = _ROLES.get(kind, kind)
    return Message(
        given,
        role if role in ("user", "assistant", "system", "tool") else "other",
        list(blocks.of_message(given)),
        str(given.get("name") or ""),
        given.get("status") == "error",
        [_call(call) for call in calls] if isinstance(calls, list) else [],
    )


def _call(call: Any) -> Json:
    match call:
        case {"name": name, "args": args} | {"function": {"name": name, "arguments": args}}:
            return {"name": name, "args": args}
    return {"name": "?", "args": call}


def _held(block: blocks.Text | blocks.Other) -> Any:
    return block.text if isinstance(block, blocks.Text) else block.value
