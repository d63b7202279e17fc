"""Telling a Celery worker that work is waiting. A lost hint only costs time."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from agentserver import redis

logger = logging.getLogger(__name__)

_sender = ThreadPoolExecutor(1, "hints")
_unsent: set[tuple[Any, ...]] = set()
_producers: list[tuple[int, Any]] = []
"""The sender's one producer, with the epoch of its connection."""


def send(task: Any, *arguments: Any) -> None:
    """Queue a task without waiting for the broker, which may be away.

    While one hint waits for its turn, equal ones add nothing and are dropped.
    """
    if (hint := (task.name, *arguments)) not in _unsent and not redis.is_silent():
        _unsent.add(hint)
        _sender.submit(_publish, task, hint)


def _publish(task: Any, hint: tuple[Any, ...]) -> None:
    _unsent.discard(hint)
    if _producers and _producers[0][0] != redis.epoch():
        _disconnect()
    try:
        if not _producers:
            producer = task.app.amqp.Producer(task.app.connection_for_write(), auto_declare=False)
            _producers.append((redis.epoch(), producer))
        task.apply_async(hint[1:], producer=_producers[0][1])
    except Exception as error:
        logger.debug("The hint %s was lost: %s", task.name, error)
        _disconnect()


def _disconnect() -> None:
    """Celery's own pool would keep a connection to a Redis that has been demoted."""
    with suppress(Exception):
        _producers.pop()[1].connection.collect()
