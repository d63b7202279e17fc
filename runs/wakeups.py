"""Redis messages that make workers react at once. Without them, they react within a second."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from celery import shared_task

from agentserver.core import hints, redis
from agentserver.core.events import writer

QUEUE = "runs"

listeners: list[Callable[[bool], None]] = []
"""In a worker process, what to call with each hint."""


def _as_it_arrives(task: Any, *_: Any, **__: Any) -> Callable[..., None]:
    """A Celery strategy. Tracing the task through a pool would take far longer than the task."""

    def handle(message: Any, *_: Any) -> None:
        message.ack()
        task.run(*message.payload[0])

    return handle


@shared_task(name="runs.work_is_waiting", queue=QUEUE, Strategy=staticmethod(_as_it_arrives))
def work_is_waiting(passed_on: bool = False) -> None:
    for listener in listeners:
        listener(passed_on)


def call_a_worker(*, passed_on: bool = False) -> None:
    hints.send(work_is_waiting, passed_on)


def stop_channel() -> str:
    return redis.key("stop")


def stop_attempt(run_id: UUID) -> None:
    writer.publish(stop_channel(), str(run_id).encode())
