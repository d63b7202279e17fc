"""Telling a Celery worker that work is waiting. A lost hint only costs time."""

from base64 import b64encode
from typing import Any
from uuid import uuid4

import orjson

from agentserver.core import redis
from agentserver.core.events import writer


def send(task: Any, *arguments: Any) -> None:
    """Never waits and never fails: the message goes out with this process's stream events.

    `apply_async` would hold the request while Redis is away, and takes a third of an admission.
    """
    writer.push(redis.key("celery", task.queue), _message(task, arguments))


def _message(task: Any, arguments: tuple[Any, ...]) -> bytes:
    """Version 2 of Celery's message protocol, as its Redis transport wraps it."""
    task_id = str(uuid4())
    return orjson.dumps(
        {
            "body": b64encode(orjson.dumps([arguments, {}, {}])).decode(),
            "content-encoding": "utf-8",
            "content-type": "application/json",
            "headers": {"lang": "py", "task": task.name, "id": task_id},
            "properties": {
                "body_encoding": "base64",
                "delivery_info": {"exchange": "", "routing_key": task.queue},
                "delivery_tag": task_id,
            },
        }
    )
