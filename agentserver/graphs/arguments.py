"""Checking a tool call's arguments without calling the tool."""

from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator
from pydantic import BaseModel, ValidationError
from referencing import Registry

from agentserver.encoding import Json


def refused_by_tool(tool: Any, arguments: Json) -> list[str]:
    """What a LangChain tool would find wrong with the arguments. This runs its validators."""
    if isinstance(offered := tool.tool_call_schema, dict):
        return refused_by_schema(offered, arguments)
    if not issubclass(model := tool.get_input_schema(), BaseModel):
        return []
    injected = model.model_fields.keys() - offered.model_fields.keys()
    try:
        model.model_validate(arguments)
    except ValidationError as error:
        found = [each for each in error.errors() if injected.isdisjoint(each["loc"][:1])]
        return [_problem(each["loc"], each["msg"]) for each in found]
    return []


def refused_by_schema(schema: Json, arguments: Json) -> list[str]:
    """What a JSON Schema finds wrong with the arguments. A broken schema finds nothing."""
    with suppress(Exception):
        # With a registry of its own, the validator fetches no `$ref` from the network.
        errors = Draft202012Validator(schema, registry=Registry()).iter_errors(arguments)
        return [_problem(each.absolute_path, each.message) for each in errors]
    return []


def _problem(path: Any, message: str) -> str:
    return f"{'.'.join(map(str, path))}: {message}" if path else message
