"""Interrupts as output items, and answer items as the command that resumes them."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langgraph.types import Command, Interrupt, StateSnapshot

from agentserver.encoding import Json, dumps
from agentserver.protocols.invocations import answers
from threads.commands import to_command

_NAME = "__hosted_agent_adapter_interrupt__"
_DECISIONS = ("approve", "edit", "reject", "respond")


class Rejected(Exception):
    """The answers refuse an interrupt, so the graph must not run."""


def pending(state: StateSnapshot) -> list[Interrupt]:
    """The interrupts that still wait. LangGraph's tasks also list answered ones."""
    paused = [task for task in state.tasks if task.interrupts]
    unanswered = [task for task in paused if task.result is None] or paused
    return [interrupt for task in unanswered for interrupt in task.interrupts]


def output_items(interrupts: Sequence[Interrupt]) -> list[Json]:
    """Each interrupt as two items: a function call and an approval request."""
    return [item for interrupt in interrupts for item in _items(interrupt)]


def command(
    items: list[Json], interrupts: Sequence[Interrupt], *, strict: bool = True
) -> Command | None:
    """The command that resumes these interrupts, or None if no item answers any.

    Unless `strict`, a rejection counts as no answer.
    """
    by_id: dict[str, Json] = {}
    for interrupt in interrupts:
        with suppress(*(() if strict else (Rejected,))):
            if answer := _output(items, interrupt) or _approval(items, interrupt):
                by_id[interrupt.id] = answer
    return _combined(by_id) if by_id else None


def _digest(interrupt: Interrupt) -> str:
    return hashlib.sha256(interrupt.id.encode()).hexdigest()[:32]


def _items(interrupt: Interrupt) -> tuple[Json, Json]:
    digest = _digest(interrupt)
    arguments = dumps({"interrupt_id": interrupt.id, "value": interrupt.value}).decode()
    call = {"type": "function_call", "id": f"fc_{digest}", "call_id": interrupt.id}
    request = {"type": "mcp_approval_request", "id": f"mcpr_{digest}", "server_label": "langgraph"}
    shared = {"name": _NAME, "arguments": arguments}
    return {**call, **shared, "status": "completed"}, {**request, **shared}


def _output(items: list[Json], interrupt: Interrupt) -> Json | None:
    outputs = (
        answers.read(item["output"])
        for item in items
        if item["type"] == "function_call_output" and item["call_id"] == interrupt.id
    )
    return next(filter(None, outputs), None)


def _approval(items: list[Json], interrupt: Interrupt) -> Json | None:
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
        case {"action_requests": list(actions), "review_configs": list(configs)} | {
            "actionRequests": list(actions),  # As LangChain.js writes it.
            "reviewConfigs": list(configs),
        }:
            allowed = list(filter(None, map(_allowed_for, actions, configs)))
            return allowed if len(allowed) == len(actions) == len(configs) else []
    return []


def _allowed_for(action: Any, config: Any) -> tuple[str, list[str]] | None:
    match action, config:
        case {"name": str(name), "args": dict()}, (
            {"action_name": reviewed, "allowed_decisions": [_, *_] as kinds}
            | {"actionName": reviewed, "allowedDecisions": [_, *_] as kinds}
        ):
            if reviewed == name and all(kind in _DECISIONS for kind in kinds):
                return name, list(kinds)
    return None


def _decisions(allowed: list[tuple[str, list[str]]], approve: bool, reason: Any) -> list[Json]:
    kind = "approve" if approve else "reject"
    for name, kinds in allowed:
        if kind not in kinds:
            raise Rejected(f"The action {name!r} does not allow the decision {kind!r}.")
    message = {"message": reason} if reason and not approve else {}
    return [{"type": kind, **message} for _ in allowed]


def _combined(by_id: dict[str, Json]) -> Command:
    # Pairs rather than one object, so that two updates of a key both reach its reducer.
    update = [pair for each in by_id.values() for pair in (each.get("update") or {}).items()]
    goto = [target for each in by_id.values() for target in answers.targets(each)]
    return Command(
        resume={name: each["resume"] for name, each in by_id.items() if "resume" in each},
        update=update or None,
        goto=to_command({"goto": goto}).goto,
    )
