"""Settings that other servers know and this one does not: each is named, or stops start-up."""

import logging
import os
from collections.abc import Iterator
from difflib import get_close_matches

from agentserver import project
from agentserver.auth import callers
from agentserver.project import env
from agentserver.project.env import ConfigError

logger = logging.getLogger(__name__)

_READ = {"graphs", "dependencies", "env", "auth", "http", "store", "checkpointer", "webhooks"}
_READ |= {"encryption", "invocations", "ui", "ui_config", "priority", "limits", "costs", "runs"}
_READ |= {"privacy"}
_FOR_IMAGES = {"$schema", "python_version", "node_version", "api_version", "base_image", "source"}
_FOR_IMAGES |= {"image_distro", "pip_config_file", "pip_installer", "dockerfile_lines"}
_FOR_IMAGES |= {"keep_pkg_tools", "_INTERNAL_docker_tag"}

_VARIABLES = {
    "REDIS_MAX_CONNECTIONS": "a process holds only a few Redis connections",
    "DD_LOGS_ENABLED": "set LOG_JSON and ship the process's output",
    "EXPOSE_INTERNAL_METRICS_PROMETHEUS": "/metrics always has every metric",
    "METRIC_MAX_EMITTING_TIER": "/metrics always has every metric",
}


def check() -> None:
    for notice in (*_keys(), *_variables(), *env.ignored.values()):
        logger.warning("%s", notice)


def _keys() -> Iterator[str]:
    current = project.current()
    given = {key for key, value in current.document.items() if value is not None}
    for key in sorted(given - _READ - _FOR_IMAGES):
        for meant in get_close_matches(key.strip().lower(), ("auth", "encryption"), cutoff=0.8):
            raise ConfigError(f"{current.path}: {key!r} is not a key. Did you mean {meant!r}?")
        yield f"{current.path}: {key} is not supported and has no effect"
    if callers.config().disable_studio_auth is False:
        yield (
            f"{current.path}: auth.disable_studio_auth: false is not supported: "
            "requests from Studio go through the app's handler like any other"
        )


def _variables() -> Iterator[str]:
    if env.shared_flag("REDIS_CLUSTER"):
        yield "REDIS_CLUSTER is not supported: REDIS_URI must name a single primary"
    for name in sorted(_VARIABLES.keys() & os.environ.keys()):
        yield f"{name} is not supported and has no effect: {_VARIABLES[name]}"
