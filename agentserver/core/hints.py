"""Telling a worker that work is waiting. A lost hint only costs time, so sending never fails."""

import logging
import time
from contextlib import suppress
from typing import Any

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 1
_quiet_until = 0.0


def send(task: Any, *arguments: Any) -> None:
    global _quiet_until
    # While the broker is down, one request a second waits for its timeout, not all of them.
    if time.monotonic() < _quiet_until:
        return
    with suppress(Exception):
        task.apply_async(arguments)
        return
    try:
        task.apply_async(arguments)  # The first failure may only have found a stale connection.
    except Exception as error:
        _quiet_until = time.monotonic() + _QUIET_SECONDS
        logger.warning("Redis took no hint for %s, so it waits for a poll: %s", task.name, error)
