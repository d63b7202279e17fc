"""What Node gives for a state or a part of a stream, as the objects of Python's LangGraph."""

from collections.abc import Iterator
from typing import Any

from langgraph.checkpoint.serde.types import INTERRUPT
from langgraph.types import Interrupt, PregelTask, StateSnapshot

from agentserver import compat
from agentserver.encoding import Json
from agentserver.node import errors


def snapshot(given: Json) -> StateSnapshot:
    tasks = tuple(map(_task, given["tasks"]))
    return StateSnapshot(
        given.get("values"),
        tuple(given["next"]),
        given["config"],
        given.get("metadata"),
        given.get("createdAt"),
        given["parentConfig"],
        tasks,
        tuple(interrupt for task in tasks for interrupt in task.interrupts),
    )


def interrupts(given: Any) -> tuple[Interrupt, ...]:
    """Versions of LangGraph.js differ in how deep they nest these in lists."""
    return tuple(
        compat.interrupt(each.get("value"), each.get("id"), each.get("response_schema"))
        for each in _flattened(given)
    )


def part(given: list[Any]) -> tuple[tuple[str, ...], str, Any]:
    namespace, mode, payload = given
    return tuple(namespace), mode, _payload(mode, payload)


def callback_event(event: Json) -> Json:
    if event.pop("isPart", False):
        event["data"]["chunk"] = part(event["data"]["chunk"])
    return event


def protocol_event(given: list[Any]) -> Json:
    namespace, method, data = part(given)
    params = {"namespace": namespace, "data": data}
    if method == "values" and isinstance(data, dict):
        params["interrupts"] = data.pop(INTERRUPT, ())
    return {"method": method, "params": params}


def _payload(mode: str, payload: Any) -> Any:
    match mode:
        case "messages":
            return tuple(payload)
        case "values" | "updates" if isinstance(payload, dict) and INTERRUPT in payload:
            return {**payload, INTERRUPT: interrupts(payload[INTERRUPT])}
        case "tasks" | "task_result" if "result" in payload:
            raised = list(_flattened(payload.get("interrupts", [])))
            return {**payload, "interrupts": raised, "error": _error(payload.get("error"))}
        case "checkpoints" | "checkpoint":
            return {**payload, "tasks": [_next_task(each) for each in payload["tasks"]]}
        case "debug":
            return {**payload, "payload": _payload(payload["type"], payload["payload"])}
    return payload


def _next_task(task: Json) -> Json:
    return {"state": None, **task, "interrupts": list(_flattened(task.get("interrupts", [])))}


def _task(given: Json) -> PregelTask:
    inner = given["state"]
    return PregelTask(
        given["id"],
        given["name"],
        tuple(given.get("path") or ()),
        _error(given.get("error")),
        interrupts(given["interrupts"]),
        snapshot(inner) if inner and "tasks" in inner else inner,
        given.get("result"),
    )


def _error(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    return errors.thrown({"name": given.get("name") or "Error", "message": given.get("message")})


def _flattened(given: Any) -> Iterator[Json]:
    if isinstance(given, list):
        for each in given:
            yield from _flattened(each)
    else:
        yield given
