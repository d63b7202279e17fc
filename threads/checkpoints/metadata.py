"""Keeping secrets out of checkpoint metadata."""

from typing import Any

from langchain_core.runnables import RunnableConfig

from agentserver.graphs.secrets import is_secret, without_login


def without_secrets(config: RunnableConfig) -> RunnableConfig:
    """Drop secrets from a config, since savers copy its values into metadata that clients read."""
    configurable = config["configurable"]
    hidden = {name for name in configurable if is_secret(name)}

    def shown(values: dict[str, Any]) -> dict[str, Any]:
        return {
            name: without_login(value) if isinstance(value, str) else value
            for name, value in values.items()
            if name not in hidden
        }

    return {
        **config,
        "configurable": shown(configurable),
        "metadata": shown(config.get("metadata") or {}),
    }
