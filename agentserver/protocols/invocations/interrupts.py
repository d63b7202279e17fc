"""Interrupts as output items, and answer items as the command that resumes them."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langgraph.types import Command, Interrupt, StateSnapshot

from agentserver.core.encoding import Json, dumps
from threads.commands import to_command

_NAME = "__hosted_agent_adapter_interrupt__"
_COMMAND_KEYS = {"resume", "update", "goto"}
_DECISIONS = ("approve", "edit", "reject", "respond")


class Rejected(Exception):
    """The answers refuse an interrupt, so the graph must not run."""


def pending(state: StateSnapshot) -> list[Interrupt]:
    """A task goes on listing an interrupt that has been answered."""
    paused = [task for task in state.tasks if task.interrupts]
    unanswered = [task for task in paused if task.result is None] or paused
    return [interrupt for task in unanswered for interrupt in task.interrupts]


def output_items(interrupts: Sequence[Interrupt]) -> list[Json]:
    return [item for interrupt in interrupts for item in _items(interrupt)]


def check_answers(items: list[Any]) -> None:
    for index, item in enumerate(items):
        if problem := _problem(item):
            raise ValueError(f"message.{index}: {problem}")


def command(
    items: list[Json], interrupts: Sequence[Interrupt], *, strict: bool = True
) -> Command | None:
    """None if no item answers any of them. Unless `strict`, a rejection counts as no answer."""
    answers: dict[str, Json] = {}
    for interrupt in interrupts:
        with suppress(*(() if strict else (Rejected,))):
            if answer := _output(items, interrupt) or _verdict(items, interrupt):
                answers[interrupt.id] = answer
    return _combined(answers) if answers else None


def _digest(interrupt: Interrupt) -> str:
    return hashlib.sha256(interrupt.id.encode()).hexdigest()[:32]


def _items(interrupt: Interrupt) -> tuple[Json, Json]:
    digest = _digest(interrupt)
    arguments = dumps({"interrupt_id": interrupt.id, "value": interrupt.value}).decode()
    call = {"type": "function_call", "id": f"fc_{digest}", "call_id": interrupt.id}
    request = {"type": "mcp_approval_request", "id": f"mcpr_{digest}", "server_label": "langgraph"}
    shared = {"name": _NAME, "arguments": arguments}
    return {**call, **shared, "status": "completed"}, {**request, **shared}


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
    answer = _read(output)
    if not isinstance(answer.get("update"), dict | None):
        return "output.update must be an object."
    if not all(map(_is_target, _targets(answer))):
        return 'output.goto must be a node name, {"node", "input"}, or a list of those.'
    return None


def _is_target(target: Any) -> bool:
    return isinstance(target.get("node") if isinstance(target, dict) else target, str)


def _targets(answer: Json) -> list[Any]:
    goto = answer.get("goto") or []
    return goto if isinstance(goto, list) else [goto]


def _read(output: Any) -> Json:
    """An output as the fields of a command. Empty if it is no answer."""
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


def _output(items: list[Json], interrupt: Interrupt) -> Json | None:
    outputs = (
        _read(item["output"])
        for item in items
        if item["type"] == "function_call_output" and item["call_id"] == interrupt.id
    )
    return next(filter(None, outputs), None)


def _verdict(items: list[Json], interrupt: Interrupt) -> Json | None:
    digest = _digest(interrupt)
    verdicts = [
        item
        for item in items
        if item["type"] == "mcp_approval_response"
        and ((name := item["approval_request_id"]).endswith(digest) or name == interrupt.id)
    ]
    if not verdicts:
        return None
    if len({verdict["approve"] for verdict in verdicts}) > 1:
        raise Rejected(f"Interrupt {interrupt.id} was both approved and rejected.")
    approve, reason = verdicts[0]["approve"], verdicts[0].get("reason")
    if allowed := _allowed_decisions(interrupt.value):
        return {"resume": {"decisions": _decisions(allowed, approve, reason)}}
    if not approve:
        raise Rejected(f"Interrupt {interrupt.id} was rejected{f': {reason}' if reason else '.'}")
    return {"resume": interrupt.value}


def _allowed_decisions(value: Any) -> list[tuple[str, list[str]]]:
    """For each action of a tool review, its name and what may be decided. Otherwise empty."""
    match value:
        case {"action_requests": list(actions), "review_configs": list(configs)}:
            allowed = list(filter(None, map(_allowed_for, actions, configs)))
            return allowed if len(allowed) == len(actions) == len(configs) else []
    return []


def _allowed_for(action: Any, config: Any) -> tuple[str, list[str]] | None:
    match action, config:
        case {"name": str(name), "args": dict()}, {"allowed_decisions": [_, *_] as kinds}:
            if config.get("action_name") == name and all(kind in _DECISIONS for kind in kinds):
                return name, list(kinds)
    return None


def _decisions(allowed: list[tuple[str, list[str]]], approve: bool, reason: Any) -> list[Json]:
    kind = "approve" if approve else "reject"
    for name, kinds in allowed:
        if kind not in kinds:
            raise Rejected(f"The action {name!r} does not allow the decision {kind!r}.")
    message = {"message": reason} if reason and not approve else {}
    return [{"type": kind, **message} for _ in allowed]


def _combined(answers: dict[str, Json]) -> Command:
    # Pairs rather than one object, so that two updates of a key both reach its reducer.
    update = [pair for each in answers.values() for pair in (each.get("update") or {}).items()]
    goto = [target for each in answers.values() for target in _targets(each)]
    return Command(
        resume={name: each["resume"] for name, each in answers.items() if "resume" in each},
        update=update or None,
        goto=to_command({"goto": goto}).goto,
    )
