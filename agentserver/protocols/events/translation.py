"""Translating LangGraph's v3 events into the protocol's."""

from collections.abc import Callable
from typing import Any

from langchain_core.messages import AIMessage, BaseMessageChunk, ChatMessage

from agentserver import compat
from agentserver.encoding import Json, plain
from agentserver.protocols.events.wire import Namespace, Topic


class Translator:
    """Logs one run's v3 events as protocol events, and notes where each interrupt arose."""

    def __init__(
        self,
        log: Callable[..., None],
        emit_ordinary: Callable[[str, Any], None],
        asked_in: dict[str, Namespace],
    ) -> None:
        self._log, self._emit_ordinary, self._asked_in = log, emit_ordinary, asked_in
        self._held_values: Json | None = None
        self._message_ids: dict[str, str] = {}

    def take(self, event: Json) -> None:
        method, params = event["method"], event["params"]
        namespace, data = tuple(params["namespace"]), params["data"]
        if method == "checkpoints":
            # Clients expect a step's checkpoint just before its values. LangGraph sends it after.
            self._send(method, namespace, _checkpoint(data))
        self.flush()
        if method == "values":
            self._held_values = params
        else:
            self._take_other(method, namespace, data)

    def flush(self) -> None:
        """Send the values event that was held back to follow its checkpoint."""
        params, self._held_values = self._held_values, None
        if params is None:
            return
        namespace, values = tuple(params["namespace"]), params["data"]
        for interrupt in (interrupts := params.get("interrupts") or ()):
            self._asked_in.setdefault(interrupt.id, namespace)  # The innermost graph tells first.
        if namespace:
            self._send("values", namespace, values)
        elif interrupts:
            self._emit_ordinary("values", {**plain(values), "__interrupt__": interrupts})
        else:
            self._emit_ordinary("values", values)

    def _take_other(self, method: str, namespace: Namespace, data: Any) -> None:
        match method.partition(":"):
            case "messages", _, _:
                self._take_message(namespace, *data)
            case "updates", _, _:
                for node, values in data.items():
                    if not node.startswith("__"):
                        update = {"node": node, "values": {} if values is None else values}
                        self._send(method, namespace, update)
            case "custom", _, name:
                named = {"name": name} if name else {}
                self._log(Topic(method, namespace, "custom"), {**named, "payload": data})
            case "lifecycle", _, _ if data["event"] != "drained":  # Another worker goes on with it.
                rest = {key: value for key, value in data.items() if key != "namespace"}
                self._send(method, tuple(data["namespace"]), rest)
            case "tasks", _, _ if isinstance(data.get("error"), BaseException):
                self._send(method, namespace, {**data, "error": str(data["error"])})
            case "tasks" | "tools", _, _:
                self._send(method, namespace, data)

    def _take_message(self, namespace: Namespace, payload: Any, metadata: Json) -> None:
        node = metadata.get("langgraph_node")
        if isinstance(payload, dict) and "event" in payload:
            self._send_message_event(namespace, node, metadata.get("run_id", ""), payload)
        elif _is_whole_reply(payload):
            for event in compat.message_to_events(payload):
                self._send_message_event(namespace, node, str(payload.id), dict(event))

    def _send_message_event(self, namespace: Namespace, node: Any, call: str, event: Json) -> None:
        """Send a message event with both ids by which the SDKs tell interleaved calls apart."""
        if event["event"] == "message-start":
            self._message_ids[call] = message_id = (
                event.get("id") or event.get("message_id") or call
            )
            metadata = {**(event.get("metadata") or {}), "langgraph_node": node}
            event = {**event, "id": message_id, "metadata": metadata}
        ids = {"run_id": call, "message_id": self._message_ids.get(call)}
        self._send("messages", namespace, {**event, **ids}, node=node)

    def _send(self, method: str, namespace: Namespace, data: Any, **more: Any) -> None:
        self._log(Topic(method, namespace, method), data, **more)


def _is_whole_reply(message: Any) -> bool:
    """Whether this is a finished assistant message, which LangGraph's `run.messages` gives too."""
    if isinstance(message, BaseMessageChunk):
        return False
    return isinstance(message, AIMessage) or (
        isinstance(message, ChatMessage) and message.role == "assistant"
    )


def _checkpoint(data: Json) -> Json:
    shown = {"id": data["config"]["configurable"]["checkpoint_id"]}
    if data["parent_config"]:
        shown["parent_id"] = data["parent_config"]["configurable"]["checkpoint_id"]
    return {**shown, "step": data["metadata"]["step"], "source": data["metadata"]["source"]}
