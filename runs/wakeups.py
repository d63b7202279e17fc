"""Redis messages that make workers react at once. Without them, they react within a second."""

from collections.abc import Callable
from uuid import UUID

from celery import shared_task

from agentserver import redis
from agentserver.background import hints
from agentserver.events import writer

QUEUE = "runs"  # The Celery app's default queue.
LOOK = b"look"

listeners: list[Callable[[bool], None]] = []
"""In a worker process, what to call with each hint."""


@shared_task(name="runs.work_is_waiting")
def work_is_waiting(passed_on: bool = False) -> None:
    for listener in listeners:
        listener(passed_on)


def call_a_worker(*, passed_on: bool = False) -> None:
    hints.send(work_is_waiting, passed_on)


def call_all_workers() -> None:
    """For work that only some workers can take, since a hint goes to any one of them."""
    writer.publish(stop_channel(), LOOK)


def stop_channel() -> str:
    return redis.key("stop")


def stop_attempt(run_id: UUID) -> None:
    writer.publish(stop_channel(), str(run_id).encode())
