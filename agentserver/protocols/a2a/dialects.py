"""A2A 0.3 and 1.0. We think in 0.3's shapes, and a method's name says which one to answer in."""

from typing import Any

from agentserver.encoding import Json

METHODS_OF_1_0 = {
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
_USERS_OWN = ("data", "metadata")


def wrapped_in_1_0(event: Json) -> Json:
    return {_WRAPPERS[event["kind"]]: in_1_0(event)}


def in_1_0(value: Any) -> Any:
    if isinstance(value, list):
        return [in_1_0(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: _field(key, item) for key, item in value.items() if key not in ("kind", "final")}


def _field(key: str, value: Any) -> Any:
    if key == "role":
        return f"ROLE_{value.upper()}"
    if key == "state":
        return f"TASK_STATE_{value.upper().replace('-', '_')}"
    return value if key in _USERS_OWN else in_1_0(value)
