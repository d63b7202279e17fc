"""Turning a state that a client was shown back into what a graph's channels hold."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from langchain_core.messages import messages_from_dict
from pydantic import TypeAdapter

from agentserver import compat
from agentserver.encoding import Json, plain
from agentserver.graphs.python.graph import PythonGraph

_OF_A_MESSAGE = {"type", "content", "additional_kwargs", "response_metadata"}


def shows_all_its_state(graph: PythonGraph) -> bool:
    """False of the functional API, whose saved value and finished tasks no state shows."""
    return hasattr(graph.pregel, "builder")


def may_await_branches(graph: PythonGraph) -> bool:
    """Whether a node waits for several others, or is deferred. No state shows how far it is."""
    return any(compat.gathers_branches(*each) for each in graph.pregel.channels.items())


def channels(graph: PythonGraph, values: Any) -> Json:
    pregel = graph.pregel
    if isinstance(whole := pregel.stream_channels_asis, str):
        values = {} if values is None else {whole: values}
    return {key: _typed(pregel.channels.get(key), value) for key, value in values.items()}


def trigger(graph: PythonGraph, node: str, result: Any) -> Json:
    """The channel that makes a node run next. That of the first holds the input, its result."""
    name = compat.trigger_of(node)
    if name == node:
        return {name: dict(updates(result)) if isinstance(result, dict) else result or {}}
    if name not in graph.pregel.channels:
        return {name: None}
    channel = graph.pregel.channels[name].copy()
    channel.update([None])
    channel.finish()
    return {name: channel.checkpoint()}


def updates(result: Json) -> Iterator[tuple[str, Any]]:
    """A task's writes, from its result."""
    for key, value in result.items():
        is_several = isinstance(value, dict) and value.keys() == {"$writes"}
        for each in value["$writes"] if is_several else [value]:
            yield key, _with_messages(each)


def _typed(channel: Any, value: Any) -> Any:
    """The value as the type that the state declares, if that is shown as the same JSON."""
    revived = _with_messages(value)
    if channel is not None and revived == value:
        with suppress(Exception):  # The type is the project's, and may be anything.
            typed = _adapter(channel.ValueType).validate_python(value)
            return typed if plain(typed) == value else value
    return revived


@lru_cache(maxsize=256)
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _with_messages(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_messages, value))
    if not isinstance(value, dict):
        return value
    if value.keys() >= _OF_A_MESSAGE:
        with suppress(ValueError):
            return messages_from_dict([{"type": value["type"], "data": value}])[0]
    return {key: _with_messages(each) for key, each in value.items()}
