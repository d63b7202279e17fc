"""The `lifecycle` stream mode: when each subgraph starts and ends, told from task events."""

from collections.abc import Callable
from typing import Any

from agentserver.encoding import Json

Namespace = tuple[str, ...]


class SubgraphLifecycle:
    def __init__(self, emit: Callable[[str, Any], None]) -> None:
        self._emit = emit
        self._causes: dict[str, Json] = {}
        self._open: dict[Namespace, str] = {}
        """The id of the task that each running subgraph belongs to."""

    def take(self, namespace: Namespace, task: Json) -> None:
        if namespace and namespace not in self._open:
            self._start(namespace)
        if "result" in task:
            self._end(task)
        elif call_id := _tool_call_id(task["input"]):
            self._causes[task["id"]] = {"cause": {"type": "toolCall", "tool_call_id": call_id}}

    def _start(self, namespace: Namespace) -> None:
        segment = next((part for part in reversed(namespace) if ":" in part), namespace[-1])
        name, _, task_id = segment.partition(":")
        self._open[namespace] = task_id
        about = {"graph_name": name, **self._causes.get(task_id, {})}
        self._emit("lifecycle", {"event": "started", "namespace": namespace, **about})

    def _end(self, task: Json) -> None:
        self._causes.pop(task["id"], None)
        ending = {"event": "interrupted" if task["interrupts"] else "completed"}
        if task["error"]:
            ending = {"event": "failed", "error": str(task["error"])}
        for namespace in [each for each, owner in self._open.items() if owner == task["id"]]:
            del self._open[namespace]
            self._emit("lifecycle", {**ending, "namespace": namespace})


def _tool_call_id(given: Any) -> str | None:
    """The id of the call that a tool's task was given, in a list or under "tool_call"."""
    match given:
        case {"tool_call": {"id": call_id}} | [{"type": "tool_call", "id": call_id}]:
            return call_id
    return None
