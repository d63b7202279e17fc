"""What an assistant takes as input, and what it said, for protocols that deal in text."""

from typing import Any

from agentserver import graphs
from agentserver.api.errors import BadRequest
from agentserver.auth.callers import Caller
from agentserver.encoding import Json
from assistants import introspection
from assistants.models import Assistant

_of_fixed_graphs: dict[str, Json | None] = {}


def description(assistant: Assistant) -> str:
    return assistant.description or f"Runs the agent {assistant.name}."


def input_schema(caller: Caller, assistant: Assistant) -> Json | None:
    """None if it cannot be generated. A factory is asked each time, since users may differ."""
    if assistant.graph_id in _of_fixed_graphs:
        return _of_fixed_graphs[assistant.graph_id]
    try:
        schema = introspection.schemas(caller, assistant)["input_schema"]
    except BadRequest:
        return None  # The factory failed. A run will say how.
    if not graphs.load()[assistant.graph_id].is_factory:
        _of_fixed_graphs[assistant.graph_id] = schema
    return schema


def messages_in(values: Any) -> list[Json]:
    """`values` is a state as clients receive it."""
    held = values.get("messages") if isinstance(values, dict) else None
    return [each for each in held if isinstance(each, dict)] if isinstance(held, list) else []


def speaker(message: Json) -> str | None:
    """Gives "user", "agent", or None for tools and the system."""
    match message.get("role") or message.get("type"):
        case "human" | "user":
            return "user"
        case "ai" | "assistant" | "AIMessageChunk":
            return "agent"
    return None


def text_of(message: Json) -> str:
    content = message.get("content")
    return "".join(map(_text, content if isinstance(content, list) else [content]))


def last_reply(values: Any) -> str:
    """What the agent said last, if it had the last word."""
    messages = messages_in(values)
    return text_of(messages[-1]) if messages and speaker(messages[-1]) == "agent" else ""


def _text(block: Any) -> str:
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
    return ""
