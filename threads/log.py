"""A thread's place in its event log."""

from uuid import UUID

from agentserver.encoding import Json
from agentserver.events import writer
from agentserver.events.closing import Closing
from threads.models import Thread


def next_epoch(thread: Thread) -> int:
    """A new epoch for the log.

    It follows the clock, so that a thread made again under the same id starts higher.
    """
    return max(thread.log_epoch + 1, int(thread.now.timestamp() * 1000))


def supply_closing(thread_id: object, stored: Json | None) -> None:
    """Before a new epoch shuts them out, add the last run's closing events if they are late."""
    if stored:
        writer.append(Closing.of(stored).entry(thread_id), only_if_present=True)


def forget_if_deleted(thread_id: UUID) -> None:
    """Remove a deleted thread's log, which late events may have begun again."""
    if not Thread.with_discarded.filter(pk=thread_id).exists():
        writer.forget(thread_id)
