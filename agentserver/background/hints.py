"""Telling a Celery worker that work is waiting. A lost hint only costs time."""

import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any

logger = logging.getLogger(__name__)

_sender = ThreadPoolExecutor(1, "hints")
_unsent: set[tuple[Any, ...]] = set()


def send(task: Any, *arguments: Any) -> None:
    """Queue a task without waiting for the broker, which may be away.

    While one hint waits for its turn, equal ones add nothing and are dropped.
    """
    if (hint := (task.name, *arguments)) not in _unsent:
        _unsent.add(hint)
        _sender.submit(_publish, task, hint)


def _publish(task: Any, hint: tuple[Any, ...]) -> None:
    _unsent.discard(hint)
    try:
        task.delay(*hint[1:])
    except Exception as error:
        logger.debug("The hint %s was lost: %s", task.name, error)
