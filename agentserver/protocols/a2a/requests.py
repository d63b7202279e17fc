"""Validating what A2A clients send, in either version, and making a graph's input of it."""

from typing import Any

from rest_framework import serializers

from agentserver.api.serializers import Id, Items, Object, Options, Text
from agentserver.encoding import Json, dumps
from agentserver.protocols.a2a import dialects

MESSAGE_ID = "a2a_message_id"
"""The `response_metadata` key for the client's message id, which could overwrite a turn as `id`."""

_IN_ENUM_ORDER = (
    *("unspecified", "submitted", "working", "completed", "failed", "canceled"),
    *("input-required", "rejected", "auth-required"),
)
_STATES: dict[str | int, str] = {
    written: state
    for number, state in enumerate(_IN_ENUM_ORDER)
    for written in (number, state, dialects.state_to_v1(state))
}


class _Part(Object):
    """A message part, read as `{"data": ...}` or as a LangChain content block."""

    def to_internal_value(self, data: Any) -> Json:
        match part := super().to_internal_value(data):
            case {"text": str(text)}:
                return {"type": "text", "text": text}
            case {"data": value}:
                return {"data": value}
            case {"url": str(url)} | {"file": {"uri": str(url)}}:
                return _file(part, url=url)
            case {"raw": str(content)} | {"file": {"bytes": str(content)}}:
                return _file(part, base64=content)
        raise serializers.ValidationError("Must be a text, data or file part.")


class _InContext(Options):
    contextId = Id(required=False)

    def to_internal_value(self, data: Any) -> Any:
        # In protobuf, which defines A2A, an empty string is a field that is not set.
        if type(data) is dict:
            data = {name: item for name, item in data.items() if item != "" or name == "messageId"}
        return super().to_internal_value(data)


class _Message(_InContext):
    messageId = Text()
    role = serializers.ChoiceField(["user", "ROLE_USER"])
    parts = Items(child=_Part(), min_length=1)
    taskId = Text(required=False)


class _History(Options):
    historyLength = serializers.IntegerField(min_value=0, required=False)


class _Configuration(_History):
    blocking = serializers.BooleanField(default=True)
    returnImmediately = serializers.BooleanField(default=False)
    pushNotificationConfig = Object(required=False)
    taskPushNotificationConfig = Object(required=False)


class SendParams(Options):
    message = _Message()
    configuration = _Configuration(default=dict)
    metadata = Object(default=dict)


class TaskParams(_History):
    id = Text()


class ListParams(_InContext, _History):
    status = serializers.ChoiceField(list(_STATES), required=False)
    statusTimestampAfter = serializers.DateTimeField(required=False)
    pageSize = serializers.IntegerField(default=50, min_value=1, max_value=100)
    pageToken = Text(required=False)
    includeArtifacts = serializers.BooleanField(default=False)

    def validate_status(self, written: str | int) -> str | None:
        return None if _STATES[written] == "unspecified" else _STATES[written]


def as_input(message: Json) -> Json:
    """A message as graph input. Object data parts set state keys; the rest is the user's turn."""
    state: Json = {}
    blocks = []
    for part in message["parts"]:
        if isinstance(part.get("data"), dict):
            state |= part["data"]
        else:
            blocks.append(_as_text(part["data"]) if "data" in part else part)
    if not blocks:
        return state
    turn = {"role": "user", "content": _content(blocks)}
    return {
        **state,
        "messages": [{**turn, "response_metadata": {MESSAGE_ID: message["messageId"]}}],
    }


def as_answer(message: Json) -> Any:
    """A message as the answer to an interrupt: its first data part, or else its text."""
    data = [part["data"] for part in message["parts"] if "data" in part]
    return data[0] if data else _content(message["parts"])


def _content(blocks: list[Json]) -> str | list[Json]:
    only_text = all(block["type"] == "text" for block in blocks)
    return "\n".join(block["text"] for block in blocks) if only_text else blocks


def _as_text(value: Any) -> Json:
    return {"type": "text", "text": dumps(value).decode()}


def _file(part: Json, **source: str) -> Json:
    described = part["file"] if isinstance(part.get("file"), dict) else part
    mime_type = str(
        described.get("mimeType") or described.get("mediaType") or "application/octet-stream"
    )
    kind = mime_type.partition("/")[0]
    block_type = kind if kind in ("image", "audio", "video") else "file"
    return {"type": block_type, "mime_type": mime_type, **source}
