"""A worker's shape, from its command line and the environment."""

import logging
import math
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings

from agentserver import project
from agentserver.project.env import ConfigError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    slots: int
    processes: int
    """How many share the slots. With 0, there is no supervisor."""
    graphs: list[str]
    most_megabytes: float
    preloads: bool


def plan(
    slots: int,
    processes: int | str | None,
    graphs: Sequence[str] | str | None,
    most_megabytes: float,
    *,
    preloads: bool,
) -> Plan:
    count = _count(settings.WORKER_PROCESSES if processes is None else str(processes))
    if most_megabytes and not (count and sys.platform == "linux"):
        raise ConfigError("AGENTSERVER_MAX_MEMORY_MB needs Linux, and --processes above 0.")
    named = _graphs(settings.WORKER_GRAPHS if graphs is None else graphs)
    return Plan(slots, min(count, slots), named, most_megabytes, preloads)


def _count(given: str) -> int:
    if given == "auto":
        return _cores()
    if given.isdecimal():
        return int(given)
    if given:
        raise ConfigError(
            f"--processes (AGENTSERVER_WORKER_PROCESSES) must be a number or auto, not {given!r}."
        )
    if sys.platform != "linux":  # macOS's own libraries may crash in a forked process.
        return 0
    if threads := [each.name for each in threading.enumerate()[1:]]:
        logger.warning(
            "The worker has no supervisor, since the project's Django settings or apps have "
            "started threads that a fork would lose: %s. Pass --processes to fork all the same.",
            ", ".join(threads),
        )
        return 0
    return 1


def _cores() -> int:
    """The cores that this process may use, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def _graphs(given: Sequence[str] | str) -> list[str]:
    known = list(project.current().graphs)
    parts = given.split(",") if isinstance(given, str) else given
    named = list(dict.fromkeys(filter(None, map(str.strip, parts))))
    if known and (unknown := [name for name in named if name not in known]):
        raise ConfigError(
            f"--graphs (AGENTSERVER_WORKER_GRAPHS): there is no graph {unknown[0]!r}. "
            f"The project has: {', '.join(known)}"
        )
    return named or known
