"""The command and the environment with which Node starts."""

import logging
import os
from functools import cache
from pathlib import Path

from django.conf import settings

from agentserver import project
from agentserver.node.values import TAG
from agentserver.project import addresses, javascript
from agentserver.project.env import ConfigError

logger = logging.getLogger(__name__)

# Node keeps only its lowest descriptors from the programs that it starts. One of those holding the
# socket would hide its death. So the shell moves the socket from 0 to 3.
_WITH_THE_SOCKET_AS_3 = ["/bin/sh", "-c", 'exec "$@" 3<&0 </dev/null', "node"]
_SECRETS = {"AGENTSERVER_SECRET_KEY", "PGPASSWORD", "PGPASSFILE", "PGSSLKEY", "PGSSLPASSWORD"}
_SECRETS |= {"AGENTSERVER_WEBHOOK_SECRET", "LSD_DD_API_KEY", "CUSTOM_LSD_DD_API_KEY"}


@cache
def command() -> list[str]:
    current = project.current()
    program, version = javascript.node(current)
    if (wanted := javascript.wanted_node(current)) and version[0] < wanted:
        logger.warning("node_version is %d, and %s is Node.js %d.%d", wanted, program, *version)
    if not (loader := javascript.find_loader(current)):
        advice = javascript.install_advice(current, current.path, "tsx")
        raise ConfigError(f"{current.path}: JavaScript is loaded with tsx 4 or newer. {advice}")
    memory = [f"--max-old-space-size={settings.MAX_MEMORY_MB}"] if settings.MAX_MEMORY_MB else []
    return [
        *(*_WITH_THE_SOCKET_AS_3, program, *memory),
        "--experimental-import-meta-resolve",  # For the project's own copy of each package.
        *("--import", loader.as_uri(), str(Path(__file__).with_name("src") / "main.mts")),
        *(TAG, str(os.getpid())),
    ]


def environment() -> dict[str, str]:
    """This process's variables, less those that lead to the server's data."""
    hidden = set(_SECRETS)
    for kind, address in (
        (addresses.POSTGRES, settings.DATABASE_ADDRESS),
        (addresses.REDIS, settings.REDIS_ADDRESS),
    ):
        # One that names another server is the app's own.
        same = (name for name in kind.others if os.environ.get(name, "").strip() == address.uri)
        hidden |= {kind.ours, address.variable, *same}
    variables = {
        name: value
        for name, value in os.environ.items()
        if name not in hidden and not name.startswith(("LANGGRAPH_AES_", "LS_MONGODB_"))
    }
    if "TSX_TSCONFIG_PATH" not in variables and (tsconfig := _tsconfig()):
        variables["TSX_TSCONFIG_PATH"] = str(tsconfig)
    return variables


@cache
def _tsconfig() -> Path | None:
    current = project.current()
    if (found := javascript.tsconfig(current)) and (missing := javascript.missing_base(found)):
        # The loader would refuse to start, and most projects run without its options.
        advice = javascript.install_advice(current, found, missing)
        logger.warning("%s is not used, since it extends %s. %s", found, missing, advice)
        return Path(__file__).with_name("no-options.json")
    return found
