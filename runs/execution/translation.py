"""LangGraph's stream parts, as the events that clients know."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessageChunk, message_chunk_to_message
from langgraph.checkpoint.serde.types import INTERRUPT
from langgraph.constants import TAG_HIDDEN
from langgraph.types import Interrupt

from agentserver.encoding import Json
from agentserver.graphs import Graph, StreamOptions
from runs.execution.subgraphs import SubgraphLifecycle
from threads.snapshots import Summary, address

Emit = Callable[[str, Any], None]

_NATIVE_MODE = {"messages-tuple": "messages", "lifecycle": "tasks"}
_ONE_LINE = str.maketrans("\r\n", "  ")


class Translator:
    def __init__(self, modes: Sequence[str], subgraphs: bool, emit: Emit) -> None:
        self._modes, self._subgraphs, self._emit = set(modes), subgraphs, emit
        self._lifecycle = SubgraphLifecycle(emit) if "lifecycle" in modes else None
        self._partials: dict[str | None, Any] = {}
        self._last_checkpoint: Json | None = None
        self._root_run: str | None = None
        self.questions: dict[str, float] = {}
        """When each interrupt first appeared in the stream, on the monotonic clock."""

    def asking(self, options: StreamOptions) -> StreamOptions:
        """The options with what the graph must stream for this translator."""
        # The last checkpoint is the final state, which saves reading it back.
        native = {_NATIVE_MODE.get(mode, mode) for mode in self._modes} | {"checkpoints"}
        return replace(
            options,
            format="callbacks" if "events" in native else "parts",
            modes=sorted(native - {"events"}),
            subgraphs=self._subgraphs or self._lifecycle is not None,
        )

    def final_state(self, graph: Graph) -> Summary | None:
        if (last := self._last_checkpoint) is None or last["next"]:
            return None
        values = last["values"]
        if isinstance(values, dict) and (untracked := graph.outline.untracked_keys):
            values = {key: value for key, value in values.items() if key not in untracked}
        return Summary.at_end(values, last["config"]["configurable"]["checkpoint_id"])

    def take(self, item: Any) -> None:
        if "events" in self._modes:
            self._take_callback_event(item)
        else:
            self._take_part(item)

    def _take_part(self, part: Any) -> None:
        namespace, (mode, payload) = part[0] if len(part) == 3 else (), part[-2:]
        if mode == "checkpoints" and not namespace:
            self._last_checkpoint = payload
        elif mode == "tasks" and self._lifecycle:
            self._lifecycle.take(namespace, payload)
        for interrupt_id in _interrupt_ids(mode, payload):
            self.questions.setdefault(interrupt_id, time.monotonic())
        if namespace and not self._subgraphs:
            return
        suffix = "".join(f"|{name}" for name in namespace).translate(_ONE_LINE) if namespace else ""
        if mode == "messages":
            self._take_message(suffix, *payload)
        elif mode in self._modes:
            self._emit(mode + suffix, _public(mode, payload))

    def _take_callback_event(self, event: Any) -> None:
        self._root_run = self._root_run or event["run_id"]
        if event["run_id"] == self._root_run and event["event"] == "on_chain_stream":
            self._take_part(part := event["data"]["chunk"])
            if part[-2] == "checkpoints":
                return
            event["data"]["chunk"] = (*part[:-1], _public(*part[-2:]))
        elif event["run_id"] == self._root_run and event["event"] == "on_chain_end":
            event["data"]["output"] = (self._last_checkpoint or {}).get("values")
        if TAG_HIDDEN not in event.get("tags", ()):
            self._emit("events", event)

    def _take_message(self, suffix: str, message: Any, metadata: Json) -> None:
        if "messages-tuple" in self._modes:
            self._emit(f"messages{suffix}", [message, metadata])
        if "messages" not in self._modes:
            return
        # Clients match these names whole, so a subgraph's have no suffix.
        message_id = message.get("id") if isinstance(message, dict) else message.id
        if message_id not in self._partials:
            self._emit("messages/metadata", {message_id: {"metadata": metadata}})
        so_far = self._partials.get(message_id)
        if isinstance(message, BaseMessageChunk):
            self._partials[message_id] = whole = message if so_far is None else so_far + message
            self._emit("messages/partial", [message_chunk_to_message(whole)])
        else:
            self._partials[message_id] = None
            self._emit("messages/complete", [message])


def _interrupt_ids(mode: str, payload: Any) -> list[str]:
    if mode == "tasks":
        return [each["id"] for each in payload.get("interrupts", ())]
    if mode in ("updates", "values") and isinstance(payload, dict):
        return [each.id for each in payload.get(INTERRUPT, ()) if isinstance(each, Interrupt)]
    return []


def _public(mode: str, payload: Any) -> Any:
    if mode == "checkpoints":
        return _checkpoint(payload)
    if mode == "debug" and payload["type"] == "checkpoint":
        tasks = [_with_checkpoint(task) for task in payload["payload"]["tasks"]]
        return {**payload, "payload": {**_checkpoint(payload["payload"]), "tasks": tasks}}
    if mode == "tasks" and isinstance(payload.get("error"), BaseException):
        return {**payload, "error": repr(payload["error"])}
    return payload


def _checkpoint(payload: Json) -> Json:
    """A checkpoint event with only the address of its config, whose rest holds header values."""
    here, parent = address(payload["config"]), address(payload["parent_config"])
    return {
        **payload,
        "config": {"configurable": here},
        "parent_config": parent and {"configurable": parent},
        "checkpoint": here,
        "parent_checkpoint": parent,
    }


def _with_checkpoint(task: Json) -> Json:
    """A subgraph's task names its checkpoint as it does in a thread's state."""
    return {**task, "checkpoint": task["state"]["configurable"]} if task.get("state") else task
