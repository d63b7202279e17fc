"""What an assistant takes as input, and what it said, for protocols that deal in text."""

from typing import Any

from agentserver import graphs
from agentserver.api.errors import BadRequest
from agentserver.auth.callers import Caller
from agentserver.encoding import Json
from assistants import introspection
from assistants.models import Assistant

_static_schemas: dict[str, Json | None] = {}


def description(assistant: Assistant) -> str:
    return assistant.description or f"Runs the agent {assistant.name}."


def input_schema(caller: Caller, assistant: Assistant) -> Json | None:
    """The JSON Schema of an assistant's input, or None if it cannot be generated.

    It is cached, except for a factory, whose graph may differ by user.
    """
    if assistant.graph_id in _static_schemas:
        return _static_schemas[assistant.graph_id]
    try:
        schema = introspection.schemas(caller, assistant)["input_schema"]
    except BadRequest:
        return None  # The factory failed. A run will say how.
    if not graphs.load()[assistant.graph_id].is_factory:
        _static_schemas[assistant.graph_id] = schema
    return schema


def messages_in(values: Any) -> list[Json]:
    """The messages in a state, given as plain JSON."""
    held = values.get("messages") if isinstance(values, dict) else None
    return [each for each in held if isinstance(each, dict)] if isinstance(held, list) else []


def speaker(message: Json) -> str | None:
    """Who wrote a message: "user", "agent", or None for tools and the system."""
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
    """The text of the last message, if the agent wrote it."""
    messages = messages_in(values)
    return text_of(messages[-1]) if messages and speaker(messages[-1]) == "agent" else ""


def _text(block: Any) -> str:
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
    return ""
