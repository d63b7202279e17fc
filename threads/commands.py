"""LangGraph's `Command` as clients write it."""

import re
from typing import Any

from langgraph.types import Command, Send
from rest_framework import serializers

from agentserver.api.serializers import Anything, Options
from agentserver.encoding import Json

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")


class CommandShape(Options):
    resume = Anything(required=False)
    update = Anything(required=False)  # type: ignore[assignment]
    goto = Anything(required=False)

    def validate_update(self, update: Any) -> Any:
        if not (
            isinstance(update, dict) or (isinstance(update, list) and all(map(_is_pair, update)))
        ):
            raise serializers.ValidationError("Must be an object or a list of [key, value] pairs.")
        return update

    def validate_goto(self, goto: Any) -> Any:
        for target in _listed(goto):
            if not isinstance(target.get("node") if isinstance(target, dict) else target, str):
                raise serializers.ValidationError("Must be node names or {node, input} objects.")
        return goto


def to_command(given: Json) -> Command:
    update = given.get("update")
    return Command(
        resume=given.get("resume"),
        update=[tuple(pair) for pair in update] if isinstance(update, list) else update,
        goto=[
            Send(target["node"], target.get("input")) if isinstance(target, dict) else target
            for target in _listed(given.get("goto") or [])
        ],
    )


def is_map(resume: Any) -> bool:
    """Whether a command's `resume` holds answers by interrupt id, and is no answer itself."""
    return isinstance(resume, dict) and all(
        isinstance(key, str) and _INTERRUPT_ID.fullmatch(key) for key in resume
    )


def _is_pair(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and isinstance(item[0], str)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
