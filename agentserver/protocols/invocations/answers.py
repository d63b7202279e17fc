"""The items with which a client answers interrupts: checking and reading them."""

import json
from contextlib import suppress
from typing import Any

from agentserver.encoding import Json

_COMMAND_KEYS = {"resume", "update", "goto"}


def check(items: list[Any]) -> None:
    """Raise `ValueError` for the first item that is not a well-formed answer."""
    for index, item in enumerate(items):
        if problem := _problem(item):
            raise ValueError(f"message.{index}: {problem}")


def read(output: Any) -> Json:
    """Read a `function_call_output` as the fields of a command. It is empty if it is no answer."""
    if isinstance(output, list):
        output = "".join(part.get("text", "") for part in output)
    decoded = output
    if isinstance(output, str):
        if not output.strip():
            return {}
        with suppress(ValueError, RecursionError):
            decoded = json.loads(output)
    is_command = isinstance(decoded, dict) and decoded.keys() & _COMMAND_KEYS
    return decoded if is_command else {"resume": output}


def targets(answer: Json) -> list[Any]:
    """An answer's `goto`, as a list."""
    goto = answer.get("goto") or []
    return goto if isinstance(goto, list) else [goto]


def _problem(item: Any) -> str | None:
    match item:
        case {"type": "function_call_output", "call_id": str(name), "output": output} if name:
            return _output_problem(output)
        case {"type": "function_call_output"}:
            return "a function_call_output needs call_id and output."
        case {"type": "mcp_approval_response", "approval_request_id": str(name), "approve": bool()}:
            reason_fits = isinstance(item.get("reason"), str | None)
            return None if name and reason_fits else "the id and the reason must be text."
        case {"type": "mcp_approval_response"}:
            return "an mcp_approval_response needs approval_request_id and a boolean approve."
    return "must be a function_call_output or an mcp_approval_response."


def _output_problem(output: Any) -> str | None:
    if not isinstance(output, str | list | dict):
        return "output must be a string, a list of parts or an object."
    if isinstance(output, list) and not all(
        isinstance(part, dict) and isinstance(part.get("text", ""), str) for part in output
    ):
        return "each part of output must be an object whose text is a string."
    answer = read(output)
    if not isinstance(answer.get("update"), dict | None):
        return "output.update must be an object."
    if not all(map(_is_target, targets(answer))):
        return 'output.goto must be a node name, {"node", "input"}, or a list of those.'
    return None


def _is_target(target: Any) -> bool:
    return isinstance(target.get("node") if isinstance(target, dict) else target, str)
