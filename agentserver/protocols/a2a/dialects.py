"""Telling A2A's versions apart, and converting from 0.3, whose shapes the server uses, to 1.0."""

from typing import Any

from agentserver.encoding import Json
from agentserver.protocols.jsonrpc import RpcError

VERSIONS = ("1.0", "0.3")
_VERSION_NOT_SUPPORTED = -32009

V1_METHODS = {
    "SendMessage": "message/send",
    "SendStreamingMessage": "message/stream",
    "GetTask": "tasks/get",
    "ListTasks": "tasks/list",
    "CancelTask": "tasks/cancel",
    "SubscribeToTask": "tasks/resubscribe",
    "CreateTaskPushNotificationConfig": "tasks/pushNotificationConfig/set",
    "GetTaskPushNotificationConfig": "tasks/pushNotificationConfig/get",
    "ListTaskPushNotificationConfigs": "tasks/pushNotificationConfig/list",
    "DeleteTaskPushNotificationConfig": "tasks/pushNotificationConfig/delete",
    "GetExtendedAgentCard": "agent/getAuthenticatedExtendedCard",
}

_WRAPPERS = {"task": "task", "status-update": "statusUpdate", "artifact-update": "artifactUpdate"}
_OPAQUE_FIELDS = ("data", "metadata")


def is_v1(method: str, requested: str) -> bool:
    """Whether a call is of version 1.0. If it gives no `A2A-Version`, its method's name decides."""
    version = ".".join(requested.split(".")[:2])  # A patch number means nothing.
    if version and version not in VERSIONS:
        raise RpcError(_VERSION_NOT_SUPPORTED, f"A2A-Version: Must be {' or '.join(VERSIONS)}.")
    if version and method in (V1_METHODS if version == "0.3" else V1_METHODS.values()):
        raise RpcError(_VERSION_NOT_SUPPORTED, f"A2A-Version: {version} has no method {method!r}.")
    return method in V1_METHODS


def state_to_v1(state: str) -> str:
    return f"TASK_STATE_{state.upper().replace('-', '_')}"


def event_to_v1(event: Json) -> Json:
    """Convert a stream event to 1.0, which wraps it in a key that names its kind."""
    return {_WRAPPERS[event["kind"]]: to_v1(event)}


def to_v1(value: Any) -> Any:
    """Convert a value to 1.0: no `kind` or `final`, and roles and states as enum names."""
    if isinstance(value, list):
        return [to_v1(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: _field(key, item) for key, item in value.items() if key not in ("kind", "final")}


def _field(key: str, value: Any) -> Any:
    if key == "role":
        return f"ROLE_{value.upper()}"
    if key == "state":
        return state_to_v1(value)
    return value if key in _OPAQUE_FIELDS else to_v1(value)
