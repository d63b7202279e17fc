"""The `config` and `context` that assistants and runs carry, and which keys are the server's."""

import re
from typing import Any

from rest_framework import serializers

from agentserver import compat
from agentserver.api.errors import BadRequest
from agentserver.api.serializers import Items, Object, Options, Text, validated
from agentserver.auth.callers import User
from agentserver.encoding import Json

TOOLS_KEY = "registry_tools"

_SERVER_KEYS = {
    *("thread_id", "run_id", "assistant_id", "graph_id", "callbacks", "cron_id"),
    *(TOOLS_KEY, "__event_streaming_v2"),
}
# Other names that begin with `__` are the app's: LangChain keeps such values out of traces.
_SERVER_NAME = re.compile(rf"{compat.CONFIG_PREFIX}|langgraph_auth_|__.*__$")
_CHECKPOINT_KEYS = {"checkpoint_id", "checkpoint_ns", "checkpoint_map"}
# A RemoteGraph that is used as a subgraph resumes through these.
REMOTE_RESUME_KEYS = (compat.RESUMING, compat.RESUME_MAP)
STARTING_POINT_KEYS = (*_CHECKPOINT_KEYS, *REMOTE_RESUME_KEYS, compat.STRICT_RESUME)
"""Where and how one call of a graph begins."""


class _KnownKeys(Options):
    tags = Items(child=Text(allow_blank=True), required=False)
    recursion_limit = serializers.IntegerField(min_value=1, max_value=2**31, required=False)
    max_concurrency = serializers.IntegerField(min_value=1, max_value=2**31, required=False)
    run_name = Text(required=False, allow_blank=True)
    metadata = Object(required=False)
    configurable = Object(required=False)


class Config(Object):
    def to_internal_value(self, data: Any) -> Json:
        given = super().to_internal_value(data)
        other = {
            key: value for key, value in given.items() if key not in _KnownKeys._declared_fields
        }
        return {**other, **validated(_KnownKeys, given)}


def own_values(configurable: Json) -> Json:
    """The keys that a client is free to choose."""
    return {
        key: value
        for key, value in configurable.items()
        if not (key in _SERVER_KEYS or key in _CHECKPOINT_KEYS or _SERVER_NAME.match(key))
    }


def mirrored(config: Json, context: Json | None) -> tuple[Json, Json]:
    """Fill in `context` from `config.configurable`, or the reverse: they hold the same values."""
    configurable = config.get("configurable", {})
    if not context:
        return config, own_values(configurable)
    if any(not key.startswith("__") for key in own_values(configurable)):
        raise BadRequest("Send context or config.configurable, not both: they mirror each other.")
    return {**config, "configurable": {**configurable, **context}}, context


def merged(*configs: Json) -> Json:
    """Merge configs key by key, with later ones winning, and without the server's own keys."""
    result: Json = {"configurable": {}}
    for config in configs:
        for key, value in config.items():
            if key in ("configurable", "metadata"):
                result[key] = {**result.get(key, {}), **value}
            elif key in _KnownKeys._declared_fields:
                result[key] = value
            else:
                result["configurable"][key] = value  # As LangChain does, but before the filter.
    return {**result, "configurable": own_values(result["configurable"])}


def without(config: Any, *keys: str) -> Any:
    """A copy of the config that lacks these keys of `configurable`."""
    configurable = {k: v for k, v in config["configurable"].items() if k not in keys}
    return {**config, "configurable": configurable}


def without_claims(context: Json) -> Json:
    """A context in which the client has not said who it is, or which tools it has."""
    return {
        key: value
        for key, value in context.items()
        if not (key.startswith("langgraph_auth_") or key == TOOLS_KEY)
    }


def with_identity(values: Json, user: User | None) -> Json:
    """The values with the caller as `user_id`, so that no caller can name another."""
    return {**values, "user_id": user.identity} if user and "user_id" in values else values


def user_values(user: User | None) -> Json:
    """How a graph learns who it is working for."""
    if user is None:
        return {
            "langgraph_auth_user": None,
            "langgraph_auth_user_id": "",
            "langgraph_auth_permissions": [],
        }
    return {
        "user_id": user.identity,
        "langgraph_auth_user": user,
        "langgraph_auth_user_id": user.identity,
        "langgraph_auth_permissions": list(user.permissions),
    }


def tool_values(definitions: list[Json]) -> Json:
    """How a graph learns which of the registry's tools it may offer."""
    return {TOOLS_KEY: definitions} if definitions else {}
