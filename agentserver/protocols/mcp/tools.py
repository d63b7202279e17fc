"""An assistant as a tool: its name, its arguments and its result."""

import re
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from agentserver import project
from agentserver.auth.callers import Caller, User
from agentserver.encoding import Json, dumps, plain
from agentserver.protocols import conversation
from assistants import operations as assistants
from assistants.models import Assistant
from runs.models import Run, RunStatus
from runs.streams import results

_LONGEST_NAME = 64  # What model providers take.
_MESSAGE = {"type": "string", "description": "The message to send."}


def ids_by_name(caller: Caller) -> dict[str, UUID]:
    """Map tool names to the caller's assistants. Of two with one name, the older keeps it."""
    visible = assistants.matching(caller, {}).filter(graph_id__in=list(project.current().graphs))
    named: dict[str, UUID] = {}
    for assistant_id, title in visible.order_by("created_at", "pk").values_list("pk", "name"):
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", title)[:_LONGEST_NAME]
        if name in named or not name:
            name = f"{name[: _LONGEST_NAME - 33]}_{assistant_id.hex}"
        named[name] = assistant_id
    return named


@dataclass(frozen=True)
class Tool:
    """An assistant with its input schema, as MCP clients list and call it."""

    assistant: Assistant
    schema: Json
    """The JSON Schema of the graph's input."""

    @classmethod
    def of(cls, caller: Caller, assistant: Assistant) -> "Tool":
        return cls(assistant, conversation.input_schema(caller, assistant) or {"type": "object"})

    def listed(self, name: str) -> Json:
        """The tool's entry in `tools/list`."""
        description = conversation.description(self.assistant)
        about = {"name": name, "title": self.assistant.name, "description": description}
        return {**about, "inputSchema": _with_used_definitions(self._arguments(), self.schema)}

    def input(self, arguments: Json) -> Any:
        """The graph's input for a call's arguments."""
        if not self._takes_an_object:
            return arguments.get("input")
        if self._is_chat and isinstance(text := arguments.get("messages"), str):
            return {**arguments, "messages": [{"role": "user", "content": text}]}
        return arguments

    def result(self, run: Run | None, user: User | None) -> Json:
        """The result of `tools/call` for a run that has ended."""
        if run and run.status == RunStatus.INTERRUPTED:
            return _text_result("The run was cancelled.", failed=True)
        match output := plain(results.output(run, user)):
            case {"__error__": error}:
                return _text_result(f"{error['error']}: {error['message']}", failed=True)
            case {"__interrupt__": interrupts}:
                asked = dumps([each["value"] for each in interrupts]).decode()
                return _text_result(
                    f"The agent needs input that a tool call cannot give: {asked}", True
                )
        if self._is_chat and (reply := conversation.last_reply(output)):
            return _text_result(reply)
        text = output if isinstance(output, str) else dumps(output).decode()
        return {
            **_text_result(text),
            **({"structuredContent": output} if type(output) is dict else {}),
        }

    def _arguments(self) -> Json:
        if not self._takes_an_object:
            own = _without_definitions(self.schema)
            return {"type": "object", "properties": {"input": own}, "required": ["input"]}
        chat = {"messages": _MESSAGE} if self._is_chat else {}
        return {**self._object, "properties": {**self._object.get("properties", {}), **chat}}

    @property
    def _object(self) -> Json:
        """The schema itself, or the definition that is all it refers to."""
        name = self.schema.get("$ref", "").removeprefix("#/$defs/")
        return _without_definitions(self.schema.get("$defs", {}).get(name, self.schema))

    @property
    def _takes_an_object(self) -> bool:
        return self._object.get("type") == "object"

    @property
    def _is_chat(self) -> bool:
        messages = self._object.get("properties", {}).get("messages")
        if messages is None:
            return False
        return "string" not in (messages.get("type"), messages.get("items", {}).get("type"))


def _text_result(text: str, failed: bool = False) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def _without_definitions(schema: Json) -> Json:
    return {key: value for key, value in schema.items() if key != "$defs"}


def _with_used_definitions(arguments: Json, whole: Json) -> Json:
    """Add only the `$defs` in use: message classes would send a model many kilobytes."""
    definitions, used, unread = whole.get("$defs", {}), {}, [arguments]
    while unread:
        for name in re.findall(r'"#/\$defs/([^"]+)"', dumps(unread.pop()).decode()):
            if name in definitions and name not in used:
                used[name] = definitions[name]
                unread.append(definitions[name])
    return {**arguments, "$defs": used} if used else arguments
